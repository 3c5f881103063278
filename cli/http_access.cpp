#include "cli/http_access.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sodium.h>
#include <unistd.h>

#include <algorithm>

#include "actors/log.hpp"
#include "host/hash.hpp"
#include "host/identity.hpp"
#include "host/private_files.hpp"
#include "ir/error.hpp"
#include "ir/words.hpp"
#include "transport/credentials.hpp"
#include "transport/url.hpp"

namespace fxfarm::cli {
namespace {

using transport::KeyDirectory;

std::string plain_name(const std::string& name) {
  return ir::lower_case(name.ends_with('.') ? name.substr(0, name.size() - 1) : name);
}

/// Of HTTP's basic scheme, in which any user's name will do. Empty if it is malformed.
std::string password_in(const std::string& authorization) {
  constexpr std::string_view scheme = "basic ";
  if (!ir::lower_case(authorization).starts_with(scheme)) return {};
  std::string text(authorization.size(), '\0');
  std::size_t size = 0;
  if (sodium_base642bin(reinterpret_cast<unsigned char*>(text.data()), text.size(), &authorization[scheme.size()],
                        authorization.size() - scheme.size(), " ", &size, nullptr,
                        sodium_base64_VARIANT_ORIGINAL) != 0) {
    return {};
  }
  text.resize(size);
  const std::size_t colon = text.find(':');
  return colon == std::string::npos ? "" : text.substr(colon + 1);
}

/// Read for each request, so that a new password needs no restart.
bool is_page_password(const std::filesystem::path& keys, const std::string& given) try {
  return host::equal_in_constant_time(given, host::read_password(keys / KeyDirectory::page_password));
} catch (const ir::Error& error) {
  actors::log(actors::LogLevel::warning, "the page has no password; `fxfarm keygen` makes one",
              {{"cause", error.what()}});
  return false;
}

[[noreturn]] void refuse(const HttpAccess& access) {
  throw ir::Error(ir::ErrorKind::refused,
                  access.keys.empty() ? "a farm without keys shows this only to the user who runs it, on its machine"
                                      : fmt::format("give any name, and the password in {} of the farm's key directory",
                                                    KeyDirectory::page_password));
}

}  // namespace

void check_host_name(const std::string& name) {
  if (transport::is_name(name)) return;
  throw ir::Error(ir::ErrorKind::usage, fmt::format("{:?} is not a host's name alone, such as farm.example.com", name));
}

bool HttpAccess::answers_to(const std::string& host_header) const {
  if (host_header.empty()) return true;  // from a plain health check, and never from a browser
  in6_addr address{};
  if (host_header.starts_with('[')) {
    return inet_pton(AF_INET6, host_header.substr(1, host_header.find(']') - 1).c_str(), &address) == 1;
  }
  const std::string name = plain_name(host_header.substr(0, host_header.find(':')));
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || name == "localhost" ||
         name == plain_name(host::host_name()) || std::ranges::count(hosts, name, plain_name) > 0;
}

bool HttpAccess::knows(const HttpCaller& caller) const {
  if (keys.empty()) return transport::PeerUsers().of(caller.local, caller.remote) == geteuid();
  if (caller.authorization.empty()) return false;
  if (!is_page_password(keys, password_in(caller.authorization))) refuse(*this);
  return true;
}

void HttpAccess::require(const HttpCaller& caller) const {
  if (!knows(caller)) refuse(*this);
}

}  // namespace fxfarm::cli
