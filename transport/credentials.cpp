#include "transport/credentials.hpp"

#include <fmt/format.h>
#include <sodium.h>

#include "host/atomic_file.hpp"
#include "host/hash.hpp"
#include "host/private_files.hpp"
#include "host/toml_file.hpp"
#include "ir/error.hpp"
#include "ir/words.hpp"
#include "transport/url.hpp"

namespace fxfarm::transport {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t key_bytes = crypto_box_PUBLICKEYBYTES;
constexpr std::int64_t key_file_version = 1;
constexpr std::size_t max_name_length = 64;
/// Adding or removing a file shows at once in the directory's time. This catches a file that was edited in place.
constexpr std::chrono::seconds reread_interval{10};

[[noreturn]] void reject(const fs::path& place, std::string_view cause) {
  throw ir::Error(ir::ErrorKind::usage, fmt::format("key file {}: {}", place.string(), cause));
}

std::string public_key_of(const std::string& secret) {
  std::string key(key_bytes, '\0');
  crypto_scalarmult_base(reinterpret_cast<unsigned char*>(key.data()),
                         reinterpret_cast<const unsigned char*>(secret.data()));
  return key;
}

class KeyFile {
 public:
  explicit KeyFile(fs::path path) : path_(std::move(path)), fields_(host::parse_toml(host::read_key(path_), path_)) {
    if (field("version").value<std::int64_t>() != key_file_version)
      fail("version", fmt::format("is not the number {}, which this fxfarm reads", key_file_version));
  }

  std::string text(std::string_view name) const {
    const auto* text = field(name).as_string();
    if (text == nullptr) fail(name, "must be text in quotes");
    return text->get();
  }

  std::string key(std::string_view name) const {
    std::string hex = text(name);
    std::erase_if(hex, [](unsigned char c) { return std::isspace(c) != 0; });
    std::string bytes(key_bytes, '\0');
    if (hex.size() != 2 * key_bytes || sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), key_bytes,
                                                      hex.data(), hex.size(), nullptr, nullptr, nullptr) != 0) {
      fail(name, fmt::format("is not {} hex digits", 2 * key_bytes));
    }
    return bytes;
  }

  /// The public key and the secret one. A wrong digit would otherwise show only as a failed handshake.
  std::pair<std::string, std::string> key_pair() const {
    std::pair pair{key("public_key"), key("secret_key")};
    if (pair.first != public_key_of(pair.second)) fail("secret_key", "does not belong to 'public_key'");
    return pair;
  }

  [[noreturn]] void fail(std::string_view name, std::string_view cause) const {
    reject(host::place_of(field(name)), fmt::format("'{}' {}", name, cause));
  }

 private:
  const toml::node& field(std::string_view name) const {
    const toml::node* node = fields_.get(name);
    if (node == nullptr) reject(path_, fmt::format("it has no '{}'; make one with `fxfarm keygen`", name));
    return *node;
  }

  fs::path path_;
  toml::table fields_;
};

std::string key_file_text(std::string_view title, const std::map<std::string, std::string>& fields) {
  std::string text = fmt::format("# fxfarm {}\nversion = {}\n", title, key_file_version);
  for (const auto& [name, value] : fields) text += fmt::format("{} = \"{}\"\n", name, value);
  return text;
}

/// The file appears whole. Gives false if there is one already.
bool create(const fs::path& file, std::string_view text, fs::perms permissions = host::private_file) try {
  if (fs::exists(file)) return false;
  host::make_private_directories(file.parent_path());
  return host::write_file(file, text, host::IfPresent::keep, permissions);
} catch (const std::system_error& error) {
  reject(file, error.code().message());
}

/// A coordinator that runs as another user than `keygen` must be able to read who is allowed.
fs::perms permissions_for_entry(const fs::path& allowed) {
  std::error_code missing;
  const bool is_shared = fs::exists(allowed, missing) && (host::owner_of(allowed) != geteuid() ||
                                                          fs::status(allowed).permissions() != fs::perms::owner_all);
  return is_shared ? host::private_file | fs::perms::group_read | fs::perms::others_read : host::private_file;
}

std::map<std::string, std::string> new_key_pair() {
  const std::string secret = host::random_bytes(key_bytes);
  return {{"public_key", host::to_hex(public_key_of(secret))}, {"secret_key", host::to_hex(secret)}};
}

/// Names become parts of paths and of Redis keys.
bool is_key_name(const std::string& name) { return is_name(name) && name.size() <= max_name_length && name[0] != '.'; }

std::string name_rule() {
  return fmt::format("must be 1 to {} letters, digits, '-', '_' or '.', and not start with '.'", max_name_length);
}

void check_name(std::string_view what, const std::string& name) {
  if (!is_key_name(name)) throw ir::Error(ir::ErrorKind::usage, fmt::format("the {} {:?} {}", what, name, name_rule()));
}

std::pair<std::string, Grant> read_grant(const fs::path& path) {
  const KeyFile file(path);
  const auto role = ir::enum_typed<KeyRole>(file.text("role"));
  if (!role) file.fail("role", "is not client, read_only or worker");
  if (!is_key_name(file.text("namespace"))) file.fail("namespace", name_rule());
  return {host::to_hex(file.key("public_key")), Grant{path.stem(), *role, file.text("namespace")}};
}

}  // namespace

Credentials read_credentials(const fs::path& file) {
  const KeyFile fields(file);
  std::string server_key = fields.key("server_key");
  auto [public_key, secret_key] = fields.key_pair();
  return {std::move(public_key), std::move(secret_key), std::move(server_key)};
}

bool KeyDirectory::initialise(const fs::path& directory) {
  const bool is_new =
      create(directory / "server.key", key_file_text("server key: for coordinators only", new_key_pair()));
  // It may be an empty one that the user made under a loose umask. A sticky one, such as /tmp, is meant to be shared.
  if (is_new && (fs::status(directory).permissions() & fs::perms::sticky_bit) == fs::perms::none) {
    std::error_code refused_on_opening;
    fs::permissions(directory, fs::perms::group_write | fs::perms::others_write, fs::perm_options::remove,
                    refused_on_opening);
  }
  for (const char* password : {page_password, redis_password})
    create(directory / password, host::random_token() + "\n");
  return is_new;
}

KeyDirectory::KeyDirectory(fs::path directory, std::function<void(const std::string&)> on_ignored)
    : directory_(std::move(directory)), allowed_(directory_ / "allowed"), on_ignored_(std::move(on_ignored)) {
  check_directories();
  std::tie(public_key_, secret_key_) = KeyFile(directory_ / "server.key").key_pair();
}

void KeyDirectory::check_directories() const {
  for (const fs::path& directory : {directory_, allowed_})
    host::check_key_directory(directory, host::owner_of(directory_));
}

std::optional<Grant> KeyDirectory::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  refresh();
  const auto found = grants_.find(key);
  return found == grants_.end() ? std::nullopt : std::optional(found->second);
}

std::map<std::string, Grant> KeyDirectory::grants() {
  std::map<std::string, Grant> grants;
  std::error_code error;
  for (const auto& file : fs::directory_iterator(allowed_, error)) {
    try {
      if (file.path().extension() == ".pub") grants.insert(read_grant(file));
    } catch (const ir::Error& fault) {
      if (on_ignored_) on_ignored_(fault.what());
    }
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
  const auto attempt = [this](const auto& step) {
    try {
      step();
      return true;
    } catch (const ir::Error& fault) {
      if (ignored_.insert(fault.what()).second && on_ignored_) on_ignored_(fault.what());
      return false;
    }
  };
  if (!attempt([this] { check_directories(); })) return;
  for (fs::directory_iterator file(allowed_, error), end; file != end; file.increment(error)) {
    // A bad entry admits nobody, and must not lock the others out.
    if (file->path().extension() == ".pub") attempt([&] { grants_.insert(read_grant(*file)); });
  }
}

fs::path KeyDirectory::entry(const std::string& name) const {
  check_name("key name", name);
  return allowed_ / (name + ".pub");
}

bool KeyDirectory::has(const std::string& name) const { return fs::exists(entry(name)); }

std::string KeyDirectory::issue(const Grant& grant, const std::optional<fs::path>& file) const {
  check_name("namespace", grant.name_space);
  if (has(grant.name)) reject(entry(grant.name), "a key of this name exists; revoke it first");
  const std::string role(ir::name_of(grant.role));
  auto fields = new_key_pair();
  fields["server_key"] = host::to_hex(public_key_);
  std::string credentials = key_file_text(role + " credentials: keep them secret", fields);
  if (file && !create(*file, credentials)) reject(*file, "it exists already; remove it, or choose another with --out");
  create(entry(grant.name),
         key_file_text("allowed key: delete this file to revoke it",
                       {{"public_key", fields["public_key"]}, {"role", role}, {"namespace", grant.name_space}}),
         permissions_for_entry(allowed_));
  return credentials;
}

void KeyDirectory::revoke(const std::string& name) const {
  if (!fs::remove(entry(name))) reject(entry(name), "there is no such key");
}

}  // namespace fxfarm::transport
