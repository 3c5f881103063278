#include "messages/transport.hpp"

#include <fmt/format.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>
#include <utility>
#include <zmq_addon.hpp>

#include "messages/client.hpp"
#include "messages/hash.hpp"
#include "messages/peer_user.hpp"
#include "messages/url.hpp"

namespace fxfarm::messages {
namespace {

using Clock = std::chrono::steady_clock;
using Frames = std::vector<zmq::message_t>;

constexpr const char* zap_endpoint = "inproc://zeromq.zap.01";
/// A peer that lets this many messages pile up has stopped reading.
constexpr int max_queued_messages = 20'000;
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
/// ZeroMQ must not connect again by itself, to a peer whom nobody has checked. To turn that off would silence its
/// report of the failure too.
constexpr std::chrono::milliseconds never_reconnect = std::chrono::days(10);

struct SocketEvent {
  std::uint16_t kind = 0;
  /// For a new connection, its descriptor.
  std::int32_t value = 0;
};

bool receive_frames(zmq::socket_t& socket, Frames& frames) {
  frames.clear();
  return zmq::recv_multipart(socket, std::back_inserter(frames), zmq::recv_flags::dontwait).has_value();
}

std::optional<SocketEvent> next_event(zmq::socket_t& monitor) {
  Frames frames;
  if (!receive_frames(monitor, frames)) return std::nullopt;
  SocketEvent event;
  std::memcpy(&event.kind, frames[0].data(), sizeof event.kind);
  std::memcpy(&event.value, frames[0].data<char>() + sizeof event.kind, sizeof event.value);
  return event;
}

/// A socket, and a second one that gives its events.
struct Monitored {
  zmq::socket_t socket;
  zmq::socket_t monitor;

  Monitored(zmq::socket_t socket, zmq::socket_t monitor) : socket(std::move(socket)), monitor(std::move(monitor)) {}
  Monitored(Monitored&&) = default;
  /// ZeroMQ's I/O thread would block for good on an event for a monitor that has gone.
  ~Monitored() {
    if (socket) zmq_socket_monitor(socket.handle(), nullptr, 0);
  }
};

Header read_header(std::span<const zmq::message_t> frames) {
  if (frames.size() != 2 || frames[0].size() > max_header_bytes) {
    throw ir::Error(ir::ErrorKind::invalid, "a message is two frames: a short header and a body");
  }
  return decode<Header>(frames[0].to_string_view());
}

std::int64_t job_in(std::span<const zmq::message_t> frames) try {
  return read_header(frames).job;
} catch (const ir::Error&) {
  return 0;
}

void check_version(const Header& header) {
  if (header.version == protocol_version) return;
  throw ir::Error(ir::ErrorKind::refused,
                  fmt::format("protocol version {} does not match version {}; install the same fxfarm on both sides",
                              header.version, protocol_version));
}

bool send_frames(zmq::socket_t& socket, std::int64_t job, const Message& message) {
  const std::string header = encode(Header{protocol_version, message.type, job});
  return socket.send(zmq::buffer(header), zmq::send_flags::sndmore | zmq::send_flags::dontwait) &&
         socket.send(zmq::buffer(message.body), zmq::send_flags::dontwait);
}

Lost loss_of(PeerId peer, std::uint16_t event, bool has_key) {
  switch (event) {
    case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH: return {peer, ir::ErrorKind::refused, "the key is unknown or revoked"};
    case ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL:
    case ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL:
      return {peer, ir::ErrorKind::refused,
              has_key ? "the handshake failed: the key file may be for another farm"
                      : "the handshake failed: the farm may need a key file"};
    case ZMQ_EVENT_DISCONNECTED: return {peer, ir::ErrorKind::unavailable, "the connection was closed"};
    default: return {peer, ir::ErrorKind::unavailable, "nothing accepts a connection there"};
  }
}

/// For a connection that was dialled without a key.
std::optional<std::string> reason_to_distrust(int descriptor) {
  // Only `serve --insecure` listens there, and its URL tells the user as much.
  if (leaves_loopback(descriptor)) return std::nullopt;
  const std::optional<uid_t> user = PeerUsers().of(descriptor);
  if (user == geteuid()) return std::nullopt;
  return fmt::format("it is run by {}, and only your own farm is trusted without a key file",
                     user ? fmt::format("another user (uid {})", *user) : "an unknown user");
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

  std::string listen(std::string url, std::shared_ptr<KeyDirectory> keys, std::int64_t max_frame_bytes,
                     Keyless keyless) {
    // ZeroMQ binds to addresses and interfaces, but not to names.
    if (url.starts_with("tcp://localhost:")) url = "tcp://127.0.0.1" + url.substr(url.rfind(':'));
    const Door door = keys ? Door::key : (keyless == Keyless::own_user ? Door::own_user : Door::open);
    Listener listener{make_socket(zmq::socket_type::router, url, door == Door::own_user ? ZMQ_EVENT_ACCEPTED : 0),
                      door};
    zmq::socket_t& socket = listener.socket;
    socket.set(zmq::sockopt::router_mandatory, true);
    socket.set(zmq::sockopt::maxmsgsize, max_frame_bytes);
    socket.set(zmq::sockopt::backlog, listen_backlog);
    socket.set(zmq::sockopt::rcvhwm, max_waiting_messages);
    socket.set(zmq::sockopt::tcp_keepalive, 1);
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
    try {
      constexpr int failures = ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                               ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL;
      const int progress = credentials ? 0 : ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
      Dialled link{make_socket(zmq::socket_type::dealer, url, failures | progress), credentials.has_value()};
      link.socket.set(zmq::sockopt::reconnect_ivl, static_cast<int>(never_reconnect.count()));
      if (credentials) {
        link.socket.set(zmq::sockopt::curve_serverkey, zmq::buffer(credentials->server_key));
        link.socket.set(zmq::sockopt::curve_publickey, zmq::buffer(credentials->public_key));
        link.socket.set(zmq::sockopt::curve_secretkey, zmq::buffer(credentials->secret_key));
      }
      link.socket.connect(url);
      dialled_.emplace(peer, std::move(link));
    } catch (const zmq::error_t& error) {
      events_.lost({peer, ir::ErrorKind::unavailable, error.what()});
    }
  }

  void send(PeerId peer, std::int64_t job, const Message& message) {
    if (const auto link = dialled_.find(peer); link != dialled_.end()) {
      // A full queue means a silent peer, which the owner's heartbeats find.
      if (link->second.is_trusted) {
        send_frames(link->second.socket, job, message);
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
  };
  struct Caller {
    Listener* listener = nullptr;
    std::string address;
    Clock::time_point heard;
  };
  struct Dialled : Monitored {
    bool has_key = false;
    /// With a key, the handshake itself proves who the peer is.
    bool is_trusted = has_key;
    int descriptor = -1;
    std::vector<std::pair<std::int64_t, Message>> held_back;
  };

  Monitored make_socket(zmq::socket_type type, const std::string& url, int events) {
    Monitored made({context_, type}, {context_, zmq::socket_type::pair});
    made.socket.set(zmq::sockopt::linger, 0);
    made.socket.set(zmq::sockopt::sndhwm, max_queued_messages);
    made.socket.set(zmq::sockopt::ipv6, url.starts_with("tcp://["));
    made.monitor.set(zmq::sockopt::linger, 0);
    made.monitor.set(zmq::sockopt::rcvhwm, 0);  // A full one would block ZeroMQ's I/O thread.
    const std::string address = fmt::format("inproc://monitor-{}", ++monitors_);
    if (zmq_socket_monitor(made.socket.handle(), address.c_str(), events) != 0) throw zmq::error_t();
    made.monitor.connect(address);
    return made;
  }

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
    for (auto& [peer, link] : dialled_) link.socket.set(zmq::sockopt::linger, linger_ms);
  }

  void poll() {
    std::vector<zmq::pollitem_t> items{{nullptr, wake_, ZMQ_POLLIN, 0}};
    std::vector<std::function<void()>> actions{[this] { run_posted(); }};
    const auto watch = [&](zmq::socket_t& socket, std::function<void()> action) {
      items.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
      actions.push_back(std::move(action));
    };
    if (gatekeeper_) watch(gatekeeper_, [this] { answer_gatekeeper(); });
    for (Listener& listener : listeners_) watch(listener.monitor, [this] { note_connections(); });
    auto pause = std::chrono::ceil<std::chrono::milliseconds>(next_tick_ - Clock::now());
    if (has_room()) {
      for (Listener& listener : listeners_) watch(listener.socket, [this, &listener] { read_listener(listener); });
    } else {
      pause = std::min(pause, look_for_room_after);
    }
    for (auto& [peer, link] : dialled_) {
      if (link.is_trusted) watch(link.socket, [this, id = peer] { read_dialled(id); });
      watch(link.monitor, [this, id = peer] { read_monitor(id); });
    }
    zmq::poll(items, std::max(pause, std::chrono::milliseconds(0)));
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (items[i].revents != 0) actions[i]();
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
      while (const auto event = next_event(listener.monitor)) descriptors.push_back(event->value);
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
      identity = to_hex(request[public_key].to_string_view());
      allowed = keys_->find(identity).has_value();
      if (!allowed && events_.denied) events_.denied(identity);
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
    if (verdict == new_stranger && events_.denied) events_.denied("");
    const Failed refusal{ir::ErrorKind::refused, "a farm without keys admits only the user who runs it"};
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
      Header header;
      try {
        header = read_header(std::span(frames).subspan(1));
        check_version(header);
      } catch (const ir::Error& error) {
        send(peer, header.job, Message::of(Failed{error.kind(), error.what()}));
        continue;
      }
      const char* key = listener.door == Door::key ? frames[2].gets("User-Id") : "";
      events_.received(
          {peer, key, header.job, {std::move(header.type), frames[2].to_string()}, take_room(frames[2].size())});
    }
  }

  void read_dialled(PeerId peer) {
    Frames frames;
    while (dialled_.contains(peer) && dialled_.at(peer).is_trusted &&
           receive_frames(dialled_.at(peer).socket, frames)) {
      Header header;
      try {
        header = read_header(frames);
        check_version(header);
      } catch (const ir::Error& error) {
        return lose({peer, ir::ErrorKind::refused, error.what()});
      }
      events_.received({peer, "", header.job, {std::move(header.type), frames[1].to_string()}});
    }
  }

  void read_monitor(PeerId peer) {
    read_dialled(peer);  // its last words
    const auto found = dialled_.find(peer);
    if (found == dialled_.end()) return;
    Dialled& link = found->second;
    std::optional<SocketEvent> event = next_event(link.monitor);
    if (!event) return;
    if (event->kind == ZMQ_EVENT_CONNECTED) {
      link.descriptor = event->value;
      return;
    }
    if (event->kind != ZMQ_EVENT_HANDSHAKE_SUCCEEDED) return lose(loss_of(peer, event->kind, link.has_key));
    const std::optional<std::string> distrust = reason_to_distrust(link.descriptor);
    // ZeroMQ reports a loss before it closes the descriptor. If it reports none, that was still this connection's.
    event = next_event(link.monitor);
    if (event) return lose(loss_of(peer, event->kind, link.has_key));
    if (distrust) return lose({peer, ir::ErrorKind::refused, *distrust});
    link.is_trusted = true;
    for (const auto& [job, message] : std::exchange(link.held_back, {})) send_frames(link.socket, job, message);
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
             send_frames(socket, job, message);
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
  std::int64_t monitors_ = 0;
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

std::string Transport::listen(const std::string& url, std::shared_ptr<KeyDirectory> keys, std::int64_t max_frame_bytes,
                              Keyless keyless) {
  check_url(url);
  try {
    return loop_->listen(url, std::move(keys), max_frame_bytes, keyless);
  } catch (const zmq::error_t& error) {
    throw ir::Error(ir::ErrorKind::unavailable, fmt::format("cannot listen on {}: {}", url, error.what()));
  }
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

}  // namespace fxfarm::messages
