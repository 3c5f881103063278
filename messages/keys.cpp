#include "messages/keys.hpp"

#include <fmt/format.h>
#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "ir/error.hpp"

namespace fxfarm::messages {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t key_bytes = crypto_box_PUBLICKEYBYTES;
constexpr std::string_view key_file_version = "1";
constexpr std::size_t max_name_length = 64;
/// Adding or removing a file shows at once in the directory's time. This catches a file that was edited in place.
constexpr std::chrono::seconds reread_interval{10};

[[noreturn]] void reject(const fs::path& file, std::string_view cause) {
  throw ir::Error(ir::ErrorKind::usage, fmt::format("key file {}: {}", file.string(), cause));
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view padding = " \t\r\"\xEF\xBB\xBF";
  const std::size_t first = text.find_first_not_of(padding);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(padding) - first + 1));
}

/// Lines of "name = value".
class KeyFile {
 public:
  explicit KeyFile(fs::path path) : path_(std::move(path)) {
    std::ifstream in(path_);
    if (!in) reject(path_, std::strerror(errno));
    for (std::string line; std::getline(in, line);) {
      const std::size_t equals = line.find('=');
      if (equals != std::string::npos) fields_[trimmed(line.substr(0, equals))] = trimmed(line.substr(equals + 1));
    }
    if (text("version") != key_file_version) reject(path_, "it is from another version of fxfarm");
  }

  const std::string& text(const std::string& name) const {
    const auto found = fields_.find(name);
    if (found == fields_.end()) reject(path_, fmt::format("it has no '{}'; make one with `fxfarm keygen`", name));
    return found->second;
  }

  std::string key(const std::string& name) const {
    const std::string& hex = text(name);
    std::string bytes(key_bytes, '\0');
    if (hex.size() != 2 * key_bytes || sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), key_bytes,
                                                      hex.data(), hex.size(), nullptr, nullptr, nullptr) != 0) {
      reject(path_, fmt::format("'{}' is not {} hex digits", name, 2 * key_bytes));
    }
    return bytes;
  }

 private:
  fs::path path_;
  std::map<std::string, std::string> fields_;
};

/// The file appears whole, and only its owner can read it. Gives false if there is one already.
bool create_key_file(const fs::path& file, std::string_view title, const std::map<std::string, std::string>& fields) {
  std::string text = fmt::format("# fxfarm {}\nversion = {}\n", title, key_file_version);
  for (const auto& [name, value] : fields) text += fmt::format("{} = \"{}\"\n", name, value);

  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  std::string draft = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) reject(file, std::strerror(errno));
  const bool written = write(descriptor, text.data(), text.size()) == std::ssize(text);
  const int error = close(descriptor) == 0 && written && link(draft.c_str(), file.c_str()) == 0 ? 0 : errno;
  unlink(draft.c_str());
  if (error != 0 && error != EEXIST) reject(file, std::strerror(error));
  return error == 0;
}

std::string random_key() {
  if (sodium_init() < 0) throw ir::Error(ir::ErrorKind::internal, "libsodium cannot start");
  std::string key(key_bytes, '\0');
  randombytes_buf(key.data(), key.size());
  return key;
}

std::map<std::string, std::string> new_key_pair() {
  const std::string secret = random_key();
  std::string open(key_bytes, '\0');
  crypto_scalarmult_base(reinterpret_cast<unsigned char*>(open.data()),
                         reinterpret_cast<const unsigned char*>(secret.data()));
  return {{"public_key", to_hex(open)}, {"secret_key", to_hex(secret)}};
}

/// Names become parts of paths and of Redis keys.
void check_name(std::string_view what, const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (name.empty() || name.size() > max_name_length || name[0] == '.' || !std::ranges::all_of(name, plain)) {
    throw ir::Error(ir::ErrorKind::usage,
                    fmt::format("the {} {:?} must be 1 to {} letters, digits, '-', '_' or '.', and not start with '.'",
                                what, name, max_name_length));
  }
}

std::pair<std::string, Grant> read_grant(const fs::path& path) {
  const KeyFile file(path);
  const auto role = ir::enum_named<KeyRole>(file.text("role"));
  if (!role) reject(path, "its role is not client, read_only or worker");
  check_name("namespace", file.text("namespace"));
  return {to_hex(file.key("public_key")), Grant{path.stem(), *role, file.text("namespace")}};
}

}  // namespace

std::string to_hex(std::string_view bytes) {
  std::string hex(2 * bytes.size(), '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return hex;
}

Credentials read_credentials(const fs::path& file) {
  const KeyFile fields(file);
  return {fields.key("public_key"), fields.key("secret_key"), fields.key("server_key")};
}

bool KeyDirectory::initialise(const fs::path& directory) {
  return create_key_file(directory / "server.key", "server key: for coordinators only", new_key_pair());
}

KeyDirectory::KeyDirectory(fs::path directory) : allowed_(std::move(directory)) {
  const KeyFile server(allowed_ / "server.key");
  public_key_ = server.key("public_key");
  secret_key_ = server.key("secret_key");
  allowed_ /= "allowed";
}

std::optional<Grant> KeyDirectory::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  refresh();
  const auto found = grants_.find(key);
  return found == grants_.end() ? std::nullopt : std::optional(found->second);
}

std::map<std::string, Grant> KeyDirectory::grants() {
  std::map<std::string, Grant> grants;
  std::error_code error;
  for (const auto& file : fs::directory_iterator(allowed_, error)) {
    if (file.path().extension() == ".pub") grants.insert(read_grant(file));
  }
  return grants;
}

void KeyDirectory::refresh() {
  std::error_code error;
  const auto modified = fs::last_write_time(allowed_, error);
  const auto now = std::chrono::steady_clock::now();
  if (modified == modified_ && now < fresh_until_) return;
  modified_ = modified;
  fresh_until_ = now + reread_interval;
  grants_.clear();
  for (fs::directory_iterator file(allowed_, error), end; file != end; file.increment(error)) {
    try {
      if (file->path().extension() == ".pub") grants_.insert(read_grant(*file));
    } catch (const ir::Error&) {
      continue;  // A damaged entry admits nobody, and must not lock the others out. `keygen --list` names it.
    }
  }
}

fs::path KeyDirectory::entry(const std::string& name) const {
  check_name("key name", name);
  return allowed_ / (name + ".pub");
}

bool KeyDirectory::has(const std::string& name) const { return fs::exists(entry(name)); }

void KeyDirectory::issue(const Grant& grant, const fs::path& file) const {
  check_name("namespace", grant.name_space);
  if (has(grant.name)) reject(entry(grant.name), "a key of this name exists; revoke it first");
  const std::string role(ir::name_of(grant.role));
  auto fields = new_key_pair();
  fields["server_key"] = to_hex(public_key_);
  if (!create_key_file(file, role + " credentials: keep them secret", fields)) reject(file, "it exists already");
  create_key_file(entry(grant.name), "allowed key: delete this file to revoke it",
                  {{"public_key", fields["public_key"]}, {"role", role}, {"namespace", grant.name_space}});
}

void KeyDirectory::revoke(const std::string& name) const {
  if (!fs::remove(entry(name))) reject(entry(name), "there is no such key");
}

}  // namespace fxfarm::messages
