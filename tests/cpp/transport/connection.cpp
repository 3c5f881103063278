// A real `Connection` against scripted coordinators, over real sockets.
#include "transport/connection.hpp"

#include <unistd.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <condition_variable>
#include <deque>
#include <thread>

#include "messages/client.hpp"
#include "messages/farm.hpp"
#include "transport/peer_user.hpp"
#include "transport/transport.hpp"
#include "transport/url.hpp"

using namespace fxfarm;
using namespace fxfarm::messages;
using namespace fxfarm::transport;
using namespace std::chrono_literals;
using Catch::Contains;

namespace {

constexpr std::int64_t max_bytes = 1000;

/// Greets, keeps jobs alive, and answers all else by its script.
class Scripted {
 public:
  explicit Scripted(std::function<Message(const Message&)> script)
      : url(transport_.listen("tcp://127.0.0.1:0", nullptr, 2 * max_bytes)) {
    transport_.start({.received =
                          [this, script = std::move(script)](const Received& got) {
                            if (got.message.is<Heartbeat>() || got.message.is<Failed>()) return;
                            const bool hello = got.message.is<Hello>();
                            transport_.send(got.peer, got.job,
                                            hello ? Message::of(Welcome{"", max_bytes}) : script(got.message));
                          },
                      .lost = [](const Lost&) {},
                      .tick = [] { return 1h; }});
  }

 private:
  Transport transport_;

 public:
  const std::string url;
};

Message request(std::string text = {}) { return Message::of(CompileRequest{.torch_build = std::move(text)}); }
Message echo(const Message& message) { return Message::of(Compiled{.key = message.as<CompileRequest>().torch_build}); }
Message next(Job& job) { return job.receive(60s).value(); }

Message ask_for_passes(const Message& message) {
  if (message.is<CompileRequest>()) return Message::of(RunPasses{});
  return Message::of(Compiled{.key = message.as<PassesDone>().opaque.value()});
}

}  // namespace

TEST_CASE("threads that share a connection get their own answers") {
  const Scripted coordinator(echo);
  Connection connection({coordinator.url}, "");
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int i = 0; i < 10; ++i) {
          const std::string text = std::to_string(100 * thread + i);
          right += ask(connection, request(text)).as<Compiled>().key == text ? 1 : 0;
        }
      });
    }
  }
  CHECK(right == 40);
}

TEST_CASE("a job that is told to come again does so by itself") {
  std::atomic<int> requests = 0;
  const Scripted coordinator(
      [&](const Message& got) { return ++requests < 3 ? Message::of(Retry{"full"}) : echo(got); });
  Connection connection({coordinator.url}, "");
  CHECK(ask(connection, request("mine")).as<Compiled>().key == "mine");
  CHECK(requests == 3);
}

TEST_CASE("a job that moves to another farm is not asked the same question twice") {
  auto first = std::make_unique<Scripted>(ask_for_passes);
  const Scripted second(ask_for_passes);
  Connection to_first({first->url}, "");
  Connection to_second({second.url}, "");
  Job job = to_first.start(request());
  REQUIRE(next(job).is<RunPasses>());
  first.reset();
  job.send(Message::of(PassesDone{.opaque = "once"}));
  CHECK_THROWS_AS(next(job), ir::Error);
  job.move_to(to_second);
  CHECK(next(job).as<Compiled>().key == "once");
}

TEST_CASE("a draining coordinator's job goes to the next") {
  const Scripted leaving([](const Message&) { return Message::of(Draining{}); });
  const Scripted staying(echo);
  Connection both({leaving.url, staying.url}, "");
  CHECK(ask(both, request("moved")).as<Compiled>().key == "moved");
  Connection only({leaving.url}, "");
  CHECK_THROWS_WITH(ask(only, request()), Contains("shutting down"));
}

TEST_CASE("a message over the farm's limit is refused before it is sent") {
  const Scripted coordinator(echo);
  Connection connection({coordinator.url}, "");
  CHECK_THROWS_WITH(ask(connection, request(std::string(5 * max_bytes, 'x'))),
                    Contains("over the farm's limit of 1000"));
  CHECK(ask(connection, request("small")).as<Compiled>().key == "small");
}

TEST_CASE("URLs are checked, and only loopback and unix sockets count as local") {
  for (const char* url : {"", "farm:7450", "http://farm:80", "tcp://farm", "tcp://:1", "tcp://farm:70000", "ipc://",
                          "tcp://::1:1", "tcp://[farm]:1", "tcp://a b:1", "tcp://a:1;tcp://b:1"}) {
    CHECK_THROWS_WITH(check_url(url), Contains("tcp://HOST:PORT"));
  }
  for (const char* url : {"tcp://127.0.0.1:1", "tcp://127.9.9.9:1", "tcp://localhost:1", "tcp://[::1]:1", "ipc:///a"}) {
    CHECK(is_local_url(url));
  }
  for (const char* url :
       {"tcp://0.0.0.0:1", "tcp://*:1", "tcp://[::]:1", "tcp://127.0.0.1.example:1", "tcp://eth0:1"}) {
    CHECK_FALSE(is_local_url(url));
  }
}

TEST_CASE("spaces separate URLs, and a path keeps its own") {
  CHECK(urls_in({" tcp://a:1  tcp://[fe80::1%eth0]:2\n", "", "ipc:///my farm\ttcp://b:3"}) ==
        std::vector<std::string>{"tcp://a:1", "tcp://[fe80::1%eth0]:2", "ipc:///my farm", "tcp://b:3"});
  CHECK_THROWS_WITH(urls_in({"tcp://a:1 b:2"}), Contains("\"tcp://a:1 b:2\" is not a farm's URL"));
  CHECK_THROWS_WITH(urls_in({" "}), Contains("no farm's URL"));
}

TEST_CASE("a message is judged by its own connection, and not by a later one with the same descriptor") {
  using enum Admissions::Verdict;
  Admissions admissions;
  admissions.note(7, geteuid() + 1);
  admissions.note(8, std::nullopt);
  const std::int64_t early = admissions.ticket();
  CHECK(admissions.judge(7, early) == new_stranger);
  CHECK(admissions.judge(7, early) == stranger);
  CHECK(admissions.judge(8, early) == new_stranger);
  admissions.note(7, geteuid());
  CHECK(admissions.judge(7, early) == closed);
  CHECK(admissions.judge(7, admissions.ticket()) == own_user);
  CHECK(admissions.judge(9, admissions.ticket()) == closed);
}

TEST_CASE("a listener holds a bounded number of unhandled messages, and a flood shuts nobody out") {
  constexpr int flood = 3 * most_unhandled_messages;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Received> unhandled;
  std::int64_t most_held = 0;
  const auto quiet = [](std::function<void(Received)> received) {
    return Transport::Events{
        .received = std::move(received), .lost = [](const Lost&) {}, .tick = [] { return heartbeat_interval; }};
  };
  Transport listener;
  const std::string url = listener.listen("tcp://127.0.0.1:*", nullptr, max_bytes);
  listener.start(quiet([&](Received received) {
    const std::scoped_lock lock(mutex);
    unhandled.push_back(std::move(received));
    most_held = std::max(most_held, std::ssize(unhandled));
    changed.notify_one();
  }));
  Transport senders;
  senders.start(quiet([](const Received&) {}));
  const PeerId loud = senders.dial(url, std::nullopt);
  for (int job = 1; job <= flood; ++job) senders.send(loud, job, Message::of(Heartbeat{}));

  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return std::ssize(unhandled) >= most_unhandled_messages; });
  senders.send(senders.dial(url, std::nullopt), 0, Message::of(Heartbeat{}));
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));  // for the rest to arrive, if anything let it
  lock.lock();
  std::vector<std::int64_t> jobs;
  while (std::ssize(jobs) <= flood) {
    changed.wait(lock, [&] { return !unhandled.empty(); });
    jobs.push_back(unhandled.front().job);
    unhandled.pop_front();
  }
  CHECK(most_held == most_unhandled_messages);
  CHECK(jobs.back() == flood);
  CHECK(std::erase(jobs, 0) == 1);
  CHECK(std::ranges::is_sorted(jobs));
}
