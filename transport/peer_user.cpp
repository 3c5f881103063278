#include "transport/peer_user.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <sstream>
#include <utility>

namespace fxfarm::transport {
namespace {

/// An IPv6 socket that speaks IPv4 has its address behind this, in the kernel's table and in digits.
const std::string listed_ipv4_prefix = fmt::format("{:024X}", htonl(0xFFFF));
constexpr std::string_view written_ipv4_prefix = "::ffff:";

std::string without(std::string_view prefix, const std::string& text) {
  return text.starts_with(prefix) ? text.substr(prefix.size()) : text;
}

/// As the kernel's table spells it.
std::string listed(const TcpEnd& end) {
  std::array<std::uint32_t, 4> words{};
  const bool is_ipv4 = inet_pton(AF_INET, without(written_ipv4_prefix, end.address).c_str(), words.data()) == 1;
  if (!is_ipv4 && inet_pton(AF_INET6, end.address.c_str(), words.data()) != 1) return {};
  return fmt::format("{:08X}:{:04X}", fmt::join(words.begin(), is_ipv4 ? words.begin() + 1 : words.end(), ""),
                     end.port);
}

std::map<std::string, uid_t> read_owners(const char* file) {
  std::map<std::string, uid_t> owners;
  std::ifstream table(file);
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    std::string own;
    std::string peer;
    uid_t owner = 0;
    std::uint64_t inode = 0;
    std::istringstream(line) >> skipped >> own >> peer >> skipped >> skipped >> skipped >> skipped >> owner >>
        skipped >> inode;
    // A socket that its process has closed has no inode, and may be listed as root's.
    if (inode != 0) owners[without(listed_ipv4_prefix, own) + ' ' + without(listed_ipv4_prefix, peer)] = owner;
  }
  return owners;
}

std::optional<TcpEnd> end_of(int descriptor, decltype(getsockname)* ask) {
  sockaddr_in6 storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> digits{};
  if (ask(descriptor, address, &size) != 0 || (address->sa_family != AF_INET && address->sa_family != AF_INET6) ||
      getnameinfo(address, size, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return std::nullopt;
  }
  return TcpEnd{digits.data(), ntohs(storage.sin6_port)};  // Both families have the port in the same place.
}

}  // namespace

std::optional<uid_t> PeerUsers::of(const TcpEnd& local, const TcpEnd& remote) {
  const std::string peers_socket = listed(remote) + ' ' + listed(local);
  for (const char* file : {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"}) {
    if (!owners_.contains(file)) owners_[file] = read_owners(file);
    if (owners_[file].contains(peers_socket)) return owners_[file][peers_socket];
  }
  return std::nullopt;
}

std::optional<uid_t> PeerUsers::of(int descriptor) {
  if (const auto local = end_of(descriptor, getsockname)) {
    const auto remote = end_of(descriptor, getpeername);
    return remote ? of(*local, *remote) : std::nullopt;
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid;
}

std::string peer_address(int descriptor) {
  const auto remote = end_of(descriptor, getpeername);
  return remote ? without(written_ipv4_prefix, remote->address) : "";
}

bool leaves_loopback(int descriptor) {
  const std::string address = peer_address(descriptor);
  return !address.empty() && address != "::1" && !address.starts_with("127.");
}

void Admissions::note(int descriptor, std::optional<uid_t> user) {
  latest_[descriptor] = {++noted_, user == geteuid() ? Verdict::own_user : Verdict::new_stranger};
}

Admissions::Verdict Admissions::judge(int descriptor, std::int64_t ticket) {
  const auto found = latest_.find(descriptor);
  if (found == latest_.end() || found->second.number > ticket) return Verdict::closed;
  Verdict& verdict = found->second.verdict;
  return verdict == Verdict::own_user ? verdict : std::exchange(verdict, Verdict::stranger);
}

}  // namespace fxfarm::transport
