#include "transport/transport.hpp"

#include <fmt/format.h>
#include <net/if.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>
#include <zmq_addon.hpp>

#include "host/hash.hpp"
#include "messages/client.hpp"
#include "transport/dialler.hpp"
#include "transport/failed_handshakes.hpp"
#include "transport/peer_user.hpp"
#include "transport/url.hpp"

namespace fxfarm::transport {
namespace {

using messages::Message;

using Clock = std::chrono::steady_clock;

constexpr const char* zap_endpoint = "inproc://zeromq.zap.01";
constexpr int listen_backlog = 4096;
constexpr std::size_t max_header_bytes = 1024;
/// Long enough for a last answer to leave before the process does.
constexpr int linger_ms = 200;
/// A listener forgets a quiet peer, which gets a new id if it speaks again.
constexpr std::chrono::minutes forget_after{2};
/// So that one busy socket cannot hold up the others.
constexpr int messages_a_turn = 256;
/// A message takes one more place among the unhandled ones for each so many bytes.
constexpr std::int64_t bytes_a_place = 256 << 10;
/// What ZeroMQ reads ahead on each connection to a listener.
constexpr int max_waiting_messages = 64;
constexpr std::chrono::milliseconds look_for_room_after{1};

messages::Header read_header(std::span<const zmq::message_t> frames) {
  if (frames.size() != 2 || frames[0].size() > max_header_bytes) {
    throw ir::Error(ir::ErrorKind::invalid, "a message is two frames: a short header and a body");
  }
  return messages::decode<messages::Header>(frames[0].to_string_view());
}

std::int64_t job_in(std::span<const zmq::message_t> frames) try {
  return read_header(frames).job;
} catch (const ir::Error&) {
  return 0;
}

void check_version(const messages::Header& header, std::int64_t oldest = messages::protocol_version) {
  if (header.version >= oldest && header.version <= messages::protocol_version) return;
  throw ir::Error(ir::ErrorKind::refused,
                  fmt::format("protocol version {} does not match version {}; install the same fxfarm on both sides",
                              header.version, messages::protocol_version));
}

/// On a unix socket ZeroMQ gives the peer's credentials, after a colon, in place of an address.
std::string ip_address_of(const zmq::message_t& frame) {
  const char* address = zmq_msg_gets(frame.handle(), "Peer-Address");
  return address == nullptr || std::string_view(address).starts_with("localhost:") ? "" : address;
}

bool send_frames(zmq::socket_t& socket, std::int64_t job, const Message& message,
                 std::int64_t version = messages::protocol_version) {
  const std::string header = messages::encode(messages::Header{version, message.type, job});
  return socket.send(zmq::buffer(header), zmq::send_flags::sndmore | zmq::send_flags::dontwait) &&
         socket.send(zmq::buffer(message.body), zmq::send_flags::dontwait);
}

/// ZeroMQ binds to addresses and interfaces, but not to names.
std::vector<std::string> bindable(const std::string& url) {
  const std::string host = host_of(url);
  if (host == "localhost") return {with_host(url, "127.0.0.1")};
  if (host.empty() || host == "*" || is_address(host) || if_nametoindex(host.c_str()) != 0) return {url};
  Lookup found = look_up(host);
  if (found.addresses.empty()) {
    throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot listen on {}: {}", url, found.failure));
  }
  for (std::string& address : found.addresses) address = with_host(url, address);
  return found.addresses;
}

}  // namespace

class Transport::Loop {
 public:
  Loop() = default;
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() {
    stop();
    close(wake_);
  }

  std::string listen(const std::string& url, std::shared_ptr<KeyDirectory> keys, std::int64_t max_frame_bytes,
                     Keyless keyless) {
    const Door door = keys ? Door::key : (keyless == Keyless::own_user ? Door::own_user : Door::open);
    const int events = keys ? FailedHandshakes::events : (door == Door::own_user ? ZMQ_EVENT_ACCEPTED : 0);
    Listener listener{{context_, zmq::socket_type::router, url, events}, door};
    zmq::socket_t& socket = listener.socket;
    socket.set(zmq::sockopt::router_mandatory, true);
    socket.set(zmq::sockopt::maxmsgsize, max_frame_bytes);
    socket.set(zmq::sockopt::backlog, listen_backlog);
    socket.set(zmq::sockopt::rcvhwm, max_waiting_messages);
    socket.set(zmq::sockopt::linger, linger_ms);
    if (!gatekeeper_) {
      gatekeeper_ = zmq::socket_t(context_, zmq::socket_type::rep);
      gatekeeper_.bind(zap_endpoint);
    }
    // With a domain, the gatekeeper is asked about peers without keys too.
    if (door == Door::own_user) socket.set(zmq::sockopt::zap_domain, "own user");
    if (door == Door::key) {
      keys_ = std::move(keys);
      socket.set(zmq::sockopt::curve_server, true);
      socket.set(zmq::sockopt::curve_secretkey, zmq::buffer(keys_->secret_key()));
    }
    socket.bind(url);
    if (door == Door::key) listener.failed_handshakes.read(listener);
    listeners_.push_back(std::move(listener));
    return listeners_.back().socket.get(zmq::sockopt::last_endpoint);
  }

  void start(Events events) {
    events_ = std::move(events);
    thread_ = std::thread([this] { run(); });
  }

  void stop() {
    if (!thread_.joinable()) return;
    post([this] { stopping_ = true; });
    thread_.join();
    events_ = {};
  }

  /// Has the thread do `work`.
  void post(std::function<void()> work) {
    {
      const std::scoped_lock lock(mutex_);
      posted_.push_back(std::move(work));
      if (posted_.size() > 1) return;
    }
    eventfd_write(wake_, 1);
  }

  PeerId new_peer() { return ++last_peer_; }
  void tick_soon() { next_tick_ = {}; }
  void hang_up(PeerId peer) { dialled_.erase(peer); }

  void dial(PeerId peer, const std::string& url, const std::optional<Credentials>& credentials) {
    dialled_.try_emplace(peer, context_, resolver_, url, credentials);
    advance(peer);
  }

  void send(PeerId peer, std::int64_t job, const Message& message) {
    if (const auto link = dialled_.find(peer); link != dialled_.end()) {
      // A full queue means a silent peer, which the owner's heartbeats find.
      if (zmq::socket_t* socket = link->second.socket()) {
        send_frames(*socket, job, message);
      } else {
        link->second.held_back.emplace_back(job, message);
      }
      return;
    }
    const auto caller = callers_.find(peer);
    if (caller != callers_.end() && send_to(caller->second, job, message)) return;
    if (caller != callers_.end()) forget(caller);
    events_.lost({peer, ir::ErrorKind::unavailable, "the connection was closed", job});
  }

 private:
  enum class Door { key, own_user, open };
  struct Listener : Monitored {
    Door door = Door::own_user;
    std::map<std::string, PeerId> peers;
    FailedHandshakes failed_handshakes;
  };
  struct Caller {
    Listener* listener = nullptr;
    std::string address;
    Clock::time_point heard;
    /// It is answered in the version that it speaks.
    std::int64_t version = messages::protocol_version;
  };
  struct Dialled : Dialler {
    using Dialler::Dialler;
    std::vector<std::pair<std::int64_t, Message>> held_back;
  };

  void run() {
    while (!stopping_) {
      if (Clock::now() >= next_tick_) {
        const auto pause = events_.tick();
        next_tick_ = Clock::now() + pause;
        forget_quiet_callers();
      }
      try {
        poll();
      } catch (const zmq::error_t& error) {
        if (error.num() != EINTR) throw;
      }
    }
    for (auto& [peer, link] : dialled_) {
      if (link.socket() != nullptr) link.socket()->set(zmq::sockopt::linger, linger_ms);
    }
  }

  void poll() {
    std::vector<zmq::pollitem_t> items{{nullptr, wake_, ZMQ_POLLIN, 0},
                                       {nullptr, resolver_.descriptor(), ZMQ_POLLIN, 0}};
    std::vector<std::function<void()>> actions{[this] { run_posted(); }, [this] { resolver_.collect(); }};
    const auto watch = [&](zmq::socket_t& socket, std::function<void()> action) {
      items.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
      actions.push_back(std::move(action));
    };
    if (gatekeeper_) watch(gatekeeper_, [this] { answer_gatekeeper(); });
    for (Listener& listener : listeners_) watch(listener.monitor, [this] { note_connections(); });
    auto wake_at = next_tick_;
    for (const auto& [peer, link] : dialled_) wake_at = std::min(wake_at, link.due());
    auto pause = std::chrono::ceil<std::chrono::milliseconds>(wake_at - Clock::now());
    if (has_room()) {
      for (Listener& listener : listeners_) watch(listener.socket, [this, &listener] { read_listener(listener); });
    } else {
      pause = std::min(pause, look_for_room_after);
    }
    for (auto& [peer, link] : dialled_) {
      if (link.socket() != nullptr) watch(*link.socket(), [this, id = peer] { read_dialled(id); });
      for (zmq::socket_t* socket : link.watched()) watch(*socket, [this, id = peer] { advance(id); });
    }
    zmq::poll(items, std::max(pause, std::chrono::milliseconds(0)));
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (items[i].revents != 0) actions[i]();
    }
    for (auto next = dialled_.begin(); next != dialled_.end();) {
      if (const auto& [peer, link] = *next++; link.due() <= Clock::now()) advance(peer);
    }
  }

  void run_posted() {
    eventfd_t count = 0;
    eventfd_read(wake_, &count);
    std::vector<std::function<void()>> work;
    {
      const std::scoped_lock lock(mutex_);
      work.swap(posted_);
    }
    for (const auto& item : work) item();
  }

  /// ZeroMQ's one I/O thread reports a connection before it starts the handshake.
  void note_connections() {
    std::vector<int> descriptors;
    for (Listener& listener : listeners_) {
      if (listener.door == Door::key) {
        for (const Denied& denied : listener.failed_handshakes.read(listener)) deny(denied);
      } else {
        while (const auto event = listener.next_event()) descriptors.push_back(event->value);
      }
    }
    PeerUsers users;
    for (const int descriptor : descriptors) admissions_.note(descriptor, users.of(descriptor));
  }

  /// Answers a request of ZeroMQ's authentication protocol, RFC 27. Each message of the connection will carry
  /// `identity`.
  void answer_gatekeeper() {
    constexpr std::size_t request_id = 1;
    constexpr std::size_t peer_address = 3;
    constexpr std::size_t public_key = 6;
    Frames request;
    if (!receive_frames(gatekeeper_, request)) return;
    std::string identity;
    bool allowed = false;
    if (request.size() > public_key) {
      identity = host::to_hex(request[public_key].to_string_view());
      allowed = keys_->find(identity).has_value();
      // For a unix socket, ZeroMQ gives the peer's user and process in place of an address.
      if (!allowed) deny({Denied::Reason::unknown_key, identity, request[peer_address].to_string()});
    } else {
      // The request does not say which connection it is for, so the verdict waits for a message.
      note_connections();
      identity = std::to_string(admissions_.ticket());
      // Where ZeroMQ found no address it notes no descriptor, and the peer could name one of its choice.
      allowed = !request[peer_address].empty();
    }
    const std::string_view verdict = allowed ? "200" : "400";
    const std::array<zmq::const_buffer, 6> reply{
        zmq::str_buffer("1.0"), zmq::buffer(request[request_id].to_string_view()),
        zmq::buffer(verdict),   zmq::const_buffer(),
        zmq::buffer(identity),  zmq::const_buffer()};
    zmq::send_multipart(gatekeeper_, reply);
  }

  /// Tells another user why not.
  bool admits(Listener& listener, Frames& frames) {
    using enum Admissions::Verdict;
    if (listener.door != Door::own_user) return true;
    const auto verdict = admissions_.judge(frames.back().get(ZMQ_SRCFD), std::stoll(frames.back().gets("User-Id")));
    if (verdict == own_user || verdict == closed) return verdict == own_user;
    if (verdict == new_stranger) deny({Denied::Reason::another_user});
    const messages::Failed refusal{ir::ErrorKind::refused, "a farm without keys admits only the user who runs it"};
    send_to({&listener, frames[0].to_string()}, job_in(std::span(frames).subspan(1)), Message::of(refusal));
    return false;
  }

  bool has_room() const { return *unhandled_ < most_unhandled_messages; }

  std::shared_ptr<void> take_room(std::size_t bytes) {
    const std::int64_t places = 1 + static_cast<std::int64_t>(bytes) / bytes_a_place;
    *unhandled_ += places;
    return {nullptr, [unhandled = unhandled_, places](void*) { *unhandled -= places; }};
  }

  /// Each listener gets one message in, so that a flood on one does not shut out another.
  void read_listener(Listener& listener) {
    Frames frames;
    for (int turn = 0; turn < messages_a_turn && (turn == 0 || has_room()); ++turn) {
      if (!receive_frames(listener.socket, frames)) return;
      if (!admits(listener, frames)) continue;
      const PeerId peer = caller_at(listener, frames[0].to_string());
      messages::Header header;
      try {
        header = read_header(std::span(frames).subspan(1));
        check_version(header, messages::oldest_protocol_version);
        callers_.at(peer).version = header.version;
      } catch (const ir::Error& error) {
        send(peer, header.job, Message::of(messages::Failed{error.kind(), error.what()}));
        continue;
      }
      const char* key = listener.door == Door::key ? frames[2].gets("User-Id") : "";
      Message message{std::move(header.type), frames[2].to_string()};
      events_.received(
          {peer, key, header.job, std::move(message), take_room(frames[2].size()), ip_address_of(frames[2])});
    }
  }

  void read_dialled(PeerId peer) {
    Frames frames;
    while (dialled_.contains(peer) && dialled_.at(peer).socket() != nullptr &&
           receive_frames(*dialled_.at(peer).socket(), frames)) {
      messages::Header header;
      try {
        header = read_header(frames);
        check_version(header);
      } catch (const ir::Error& error) {
        return lose({peer, ir::ErrorKind::refused, error.what()});
      }
      events_.received({peer, "", header.job, {std::move(header.type), frames[1].to_string()}});
    }
  }

  void advance(PeerId peer) {
    read_dialled(peer);  // its last words
    const auto found = dialled_.find(peer);
    if (found == dialled_.end()) return;
    Dialled& link = found->second;
    try {
      link.advance();
    } catch (const ir::Error& error) {
      return lose({peer, error.kind(), error.what()});
    }
    if (link.socket() == nullptr) return;
    for (const auto& [job, message] : std::exchange(link.held_back, {})) send_frames(*link.socket(), job, message);
  }

  void deny(const Denied& denied) const {
    if (events_.denied) events_.denied(denied);
  }

  void lose(Lost lost) {
    dialled_.erase(lost.peer);
    events_.lost(std::move(lost));
  }

  PeerId caller_at(Listener& listener, const std::string& address) {
    PeerId& peer = listener.peers[address];
    if (peer == 0) peer = new_peer();
    callers_[peer] = {&listener, address, Clock::now()};
    return peer;
  }

  static bool send_to(const Caller& caller, std::int64_t job, const Message& message) {
    zmq::socket_t& socket = caller.listener->socket;
    try {
      return socket.send(zmq::buffer(caller.address), zmq::send_flags::sndmore | zmq::send_flags::dontwait) &&
             send_frames(socket, job, message, caller.version);
    } catch (const zmq::error_t&) {
      return false;
    }
  }

  std::map<PeerId, Caller>::iterator forget(std::map<PeerId, Caller>::iterator caller) {
    caller->second.listener->peers.erase(caller->second.address);
    return callers_.erase(caller);
  }

  void forget_quiet_callers() {
    const auto cutoff = Clock::now() - forget_after;
    for (auto caller = callers_.begin(); caller != callers_.end();) {
      caller = caller->second.heard < cutoff ? forget(caller) : std::next(caller);
    }
  }

  zmq::context_t context_;
  zmq::socket_t gatekeeper_;
  std::shared_ptr<KeyDirectory> keys_;
  Admissions admissions_;
  Resolver resolver_;
  std::vector<Listener> listeners_;
  std::map<PeerId, Caller> callers_;
  std::map<PeerId, Dialled> dialled_;
  Events events_;
  Clock::time_point next_tick_;
  bool stopping_ = false;

  std::atomic<PeerId> last_peer_ = 0;
  /// Shared, since a message may outlive the loop.
  const std::shared_ptr<std::atomic<std::int64_t>> unhandled_ = std::make_shared<std::atomic<std::int64_t>>(0);
  const int wake_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  std::thread thread_;
};

Transport::Transport() : loop_(std::make_unique<Loop>()) {}
Transport::~Transport() { stop(); }

std::string Transport::listen(const std::string& url, const std::shared_ptr<KeyDirectory>& keys,
                              std::int64_t max_frame_bytes, Keyless keyless) {
  check_url(url);
  std::string cause;
  for (const std::string& address : bindable(url)) {
    try {
      return loop_->listen(address, keys, max_frame_bytes, keyless);
    } catch (const zmq::error_t& error) {
      cause = error.what();
      // Only an address that is another machine's may be passed over.
      if (error.num() != EADDRNOTAVAIL) break;
    }
  }
  throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot listen on {}: {}", url, cause));
}

void Transport::start(Events events) { loop_->start(std::move(events)); }
void Transport::stop() { loop_->stop(); }

PeerId Transport::dial(const std::string& url, const std::optional<Credentials>& credentials) {
  const PeerId peer = loop_->new_peer();
  loop_->post([this, peer, url, credentials] { loop_->dial(peer, url, credentials); });
  return peer;
}

void Transport::hang_up(PeerId peer) {
  loop_->post([this, peer] { loop_->hang_up(peer); });
}

void Transport::send(PeerId peer, std::int64_t job, Message message) {
  loop_->post([this, peer, job, message = std::move(message)] { loop_->send(peer, job, message); });
}

void Transport::wake() {
  loop_->post([this] { loop_->tick_soon(); });
}

}  // namespace fxfarm::transport
