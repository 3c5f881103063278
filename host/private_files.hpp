// Files and directories that are closed to other users, whatever the umask.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace fxfarm::host {

inline constexpr std::filesystem::perms private_file =
    std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;

/// These two leave alone what exists, and throw `std::system_error`. Only the second makes what is above.
void make_private_directory(const std::filesystem::path& directory);
void make_private_directories(const std::filesystem::path& directory);

/// Makes FXFARM_HOME, closes the folders that fxfarm keeps in it, and lists fxfarm's files in its .gitignore. The home
/// itself may be any directory of the user's, so one that exists keeps its permissions. A failure shows at the first
/// write.
void prepare_home(const std::filesystem::path& home);

/// Root if there is no such file.
uid_t owner_of(const std::filesystem::path& path);

// Whoever can write a key chooses who is trusted. These give a `usage` error, with the remedy, if that is anyone but
// this user, root and `keeper`.

std::string read_key(const std::filesystem::path& file, uid_t keeper);
void check_key_directory(const std::filesystem::path& directory, uid_t keeper);
/// For a file that the user named. Its keeper is the owner of its directory, who could replace it anyway.
std::string read_key(const std::filesystem::path& file);
/// The same for a file of one line, which is given without the spaces around it.
std::string read_password(const std::filesystem::path& file);

}  // namespace fxfarm::host
