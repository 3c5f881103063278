#include "transport/resolver.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace fxfarm::transport {
namespace {

/// A healthy resolver answers well within this.
constexpr std::chrono::milliseconds quick_answer{250};
/// Less than a client's patience with a coordinator, so that its message can name the cause.
constexpr std::chrono::seconds first_answer{3};

Lookup failed(std::string_view cause, bool may_pass) {
  return {.failure = fmt::format("its name cannot be resolved: {}", cause), .may_pass = may_pass};
}

}  // namespace

Lookup look_up(const std::string& name) {
  const addrinfo wanted{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, &wanted, &found); error != 0) {
    return failed(gai_strerror(error), error != EAI_NONAME && error != EAI_NODATA);
  }
  Lookup lookup;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> digits{};
    getnameinfo(each->ai_addr, each->ai_addrlen, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
    lookup.addresses.push_back(each->ai_family == AF_INET6 ? fmt::format("[{}]", digits.data()) : digits.data());
  }
  freeaddrinfo(found);
  std::ranges::stable_partition(lookup.addresses, [](const std::string& each) { return !each.starts_with('['); });
  return lookup;
}

struct Resolver::Mailbox {
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() { close(filled); }

  void post(const std::string& name, Lookup answer) {
    const std::scoped_lock lock(mutex);
    answers[name] = std::move(answer);
    eventfd_write(filled, 1);
  }

  const int filled = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::mutex mutex;
  std::map<std::string, Lookup> answers;
};

Resolver::Clock::time_point Resolver::Name::usable_from() const {
  if (!asked || was_slow) return {};
  return latest.addresses.empty() ? *asked + first_answer : *asked + quick_answer;
}

Resolver::Resolver() : mailbox_(std::make_shared<Mailbox>()) {}

const Resolver::Name& Resolver::refresh(const std::string& name) {
  Name& known = names_[name];
  if (known.asked) return known;
  known.asked = Clock::now();
  if (!known.was_slow) known.latest.failure = failed("the resolver does not answer", true).failure;
  try {
    std::thread([mailbox = mailbox_, name] { mailbox->post(name, look_up(name)); }).detach();
  } catch (const std::system_error& error) {
    mailbox_->post(name, failed(error.what(), true));
  }
  return known;
}

int Resolver::descriptor() const { return mailbox_->filled; }

void Resolver::collect() {
  const std::scoped_lock lock(mailbox_->mutex);
  eventfd_t count = 0;
  eventfd_read(mailbox_->filled, &count);
  for (auto& [name, answer] : std::exchange(mailbox_->answers, {})) {
    Name& known = names_.at(name);
    if (answer.may_pass) answer.addresses = std::move(known.latest.addresses);
    known = {.latest = std::move(answer), .was_slow = Clock::now() > *known.asked + quick_answer};
  }
}

}  // namespace fxfarm::transport
