#include <catch2/catch.hpp>
#include <fstream>

#include "cache/entries/seal.hpp"
#include "cache/stores/files.hpp"
#include "cache/stores/redis_slots.hpp"
#include "cache/stores/redis_url.hpp"
#include "harness.hpp"
#include "host/atomic_file.hpp"

namespace fxfarm::testing {
namespace {

using cache::Use;
using Catch::Contains;

std::optional<std::string> get(cache::Store& store, const std::string& name, Use use = Use::real) {
  return store.get({name}, use).front();
}

TEST_CASE("a store keeps, lists and removes records") {
  const TestStore place(GENERATE("directory", "redis"));
  const auto store = cache::open_store(place.settings);
  const std::string binary("a\0\r\n\xff", 5);
  CHECK(store->list("a/").empty());
  store->put({{"a/entry/1", "old"}, {"a/entry/1", binary}, {"a/kernel/2", "two"}, {"ab/entry/1", "other"}});
  CHECK(store->get({"a/entry/1", "a/entry/2"}, Use::real) == std::vector<std::optional<std::string>>{binary, {}});
  CHECK(store->list("a/").size() == 2);
  const auto kernels = store->list("a/kernel/");
  REQUIRE(kernels.size() == 1);
  CHECK((kernels[0].name == "a/kernel/2" && kernels[0].bytes == 3));
  store->remove({"a/entry/1", "a/entry/missing"});
  CHECK_FALSE(get(*store, "a/entry/1"));
  CHECK(get(*store, "ab/entry/1") == "other");
}

TEST_CASE("writers of one file do not mix their bytes, and one that gives up leaves nothing") {
  const TemporaryDirectory directory;
  const std::filesystem::path file = directory.path() / "bundle";
  {
    host::AtomicFile first(file, host::Draft::hidden);
    host::AtomicFile second(file, host::Draft::hidden);
    const host::AtomicFile abandoned(file, host::Draft::visible);
    first.write("the first ");
    second.write("the second");
    abandoned.write("never seen");
    first.write("writer");
    CHECK_FALSE(std::filesystem::exists(file));
    const auto is_seen = [](const auto& entry) { return !entry.path().filename().native().starts_with('.'); };
    CHECK(std::ranges::count_if(std::filesystem::directory_iterator(directory.path()), is_seen) == 1);
    CHECK(first.publish(host::IfPresent::keep));
    CHECK_FALSE(second.publish(host::IfPresent::keep));
  }
  CHECK(cache::read_file(file) == "the first writer");
  CHECK(host::write_file(file, "a later one"));
  CHECK(cache::read_file(file) == "a later one");
  CHECK(std::distance(std::filesystem::directory_iterator(directory.path()), {}) == 1);
}

TEST_CASE("a counter loses no step, and starts again when damaged") {
  const TestStore place(GENERATE("directory", "redis"));
  const auto store = cache::open_store(place.settings);
  store->put({{"a/counter/hits", "rubbish"}});
  store->add("a/counter/hits", 2);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&] {
        for (int step = 0; step < 25; ++step) store->add("a/counter/hits", 1);
      });
    }
  }
  CHECK(get(*store, "a/counter/hits") == "102");
}

TEST_CASE("a lease has one holder, and ends when it is let go or runs out") {
  const TestStore place(GENERATE("directory", "redis"));
  const auto store = cache::open_store(place.settings);
  const std::string lease = "a/lease/1";
  CHECK(store->acquire(lease, "first", 50s));
  CHECK_FALSE(store->acquire(lease, "second", 50s));
  store->renew(lease, "second", 0s);
  CHECK(store->is_leased(lease));
  store->renew(lease, "first", 0s);
  CHECK(store->acquire(lease, "second", 50s));
  store->renew(lease, "second", 1ms);
  std::this_thread::sleep_for(20ms);
  CHECK_FALSE(store->is_leased(lease));
  CHECK(store->acquire(lease, "third", 50s));
}

TEST_CASE("a renewal takes a lost lease again, unless another has") {
  const TestStore place(GENERATE("directory", "redis"));
  const auto store = cache::open_store(place.settings);
  const std::string lease = "a/lease/1";
  store->renew(lease, "first", 0s);
  CHECK_FALSE(store->is_leased(lease));
  store->renew(lease, "first", 50s);
  CHECK_FALSE(store->acquire(lease, "second", 50s));
  store->remove({lease});
  CHECK(store->acquire(lease, "second", 50s));
  store->renew(lease, "first", 50s);
  store->renew(lease, "second", 0s);
  CHECK_FALSE(store->is_leased(lease));
}

TEST_CASE("while two writers race, readers see one whole record or none") {
  const TestStore place(GENERATE("directory", "redis"));
  const auto store = cache::open_store(place.settings);
  const std::string a(200'000, 'a');
  const std::string b(300'000, 'b');
  std::atomic<int> torn = 0;
  const auto repeat = [](const std::function<void()>& step) {
    return std::jthread([step] {
      for (int i = 0; i < 40; ++i) step();
    });
  };
  {
    std::vector<std::jthread> threads;
    for (const std::string* bytes : {&a, &b})
      threads.push_back(repeat([&, bytes] { store->put({{"a/e/1", *bytes}}); }));
    for (int i = 0; i < 8; ++i) {
      threads.push_back(repeat([&] {
        const auto seen = get(*store, "a/e/1");
        torn += (seen && seen != a && seen != b) || store->list("a/").size() > 1 ? 1 : 0;
      }));
    }
  }
  CHECK(torn == 0);
}

TEST_CASE("the directory store evicts what was used longest ago") {
  const TemporaryDirectory home;
  const auto store = cache::open_directory_store(home.path() / "cache", 8000);
  REQUIRE(store->acquire("a/lease/1", "holder", 50s));
  for (int i = 0; i < 30; ++i) {
    store->put({{fmt::format("a/entry/{}", i), std::string(500, 'x')}});
    get(*store, "a/entry/0");
    get(*store, "a/entry/1", Use::inspection);
    store->trim();
    std::uint64_t total = 0;
    for (const auto& record : store->list("a/")) total += record.bytes;
    CHECK(total <= 8000);
  }
  CHECK((get(*store, "a/entry/0") && get(*store, "a/entry/29") && get(*store, "a/entry/20")));
  CHECK_FALSE(get(*store, "a/entry/1"));
  CHECK(store->is_leased("a/lease/1"));
}

TEST_CASE("the directory store comes back after it is deleted, but does not bring back its home") {
  const TemporaryDirectory parent;
  const auto home = parent.path() / "home";
  const auto store = cache::open_directory_store(home / "cache", 8000);
  CHECK_THROWS_AS(store->put({{"a/entry/1", "x"}}), ir::Error);
  std::filesystem::create_directory(home);
  store->put({{"a/entry/1", "x"}});
  std::filesystem::remove_all(home / "cache");
  CHECK_FALSE(get(*store, "a/entry/1"));
  store->put({{"a/entry/1", "y"}});
  CHECK(get(*store, "a/entry/1") == "y");
}

TEST_CASE("no namespace reaches into another") {
  const TestStore place(GENERATE("directory", "redis"));
  const cache::OpenStore open(place.settings);
  const std::vector<std::string> spaces{"a", "a/entry", "..", ".", "*", "a%2f", "a/", "[a]"};
  for (const std::string& space : spaces) open.store->put({open.records(space).sealed(cache::Kind::entry, "1", space)});
  for (const std::string& space : spaces) {
    CHECK(open.store->list(open.records(space).prefix()).size() == 1);
    CHECK(open.records(space).read_bytes(cache::Kind::entry, {"1"})[0].content == space);
  }
}

TEST_CASE("an envelope opens only whole, under its own name and with its own key") {
  const std::string secret(32, 's');
  const std::string content(1000, 'c');
  const std::string sealed = cache::seal("a/entry/1", content, secret);
  CHECK(sealed.size() < content.size());
  CHECK(cache::unseal("a/entry/1", sealed, secret) == content);
  CHECK_THROWS_WITH(cache::unseal("a/entry/2", sealed, secret), Contains("signature does not match"));
  CHECK_THROWS_WITH(cache::unseal("a/entry/1", sealed, std::string(32, 't')), Contains("another key"));
  CHECK_THROWS_WITH(cache::unseal("a/entry/1", sealed.substr(0, 4) + '\3' + sealed.substr(5), secret),
                    Contains("format version 3"));
  for (std::size_t i = 0; i < sealed.size(); ++i) {
    std::string flipped = sealed;
    flipped[i] ^= 1;
    CHECK_THROWS_AS(cache::unseal("a/entry/1", flipped, secret), ir::Error);
    CHECK_THROWS_AS(cache::unseal("a/entry/1", sealed.substr(0, i), secret), ir::Error);
  }
}

TEST_CASE("the signing key is made once, for its owner only, and survives an editor") {
  const TemporaryDirectory home;
  const auto file = home.path() / "signing.key";
  const std::string key = cache::signing_key({.home = home.path()});
  CHECK(std::filesystem::status(file).permissions() == std::filesystem::perms{0600});
  std::string digits;
  std::ifstream(file) >> digits;
  std::ofstream(file) << "\xEF\xBB\xBF " << digits << " \r\n";
  CHECK(cache::signing_key({.keys = home.path()}) == key);

  std::ofstream(file) << "rubbish";
  CHECK_THROWS_WITH(cache::signing_key({.keys = home.path()}), Contains("signing.key: it must hold 64 hex digits"));
  const std::string replaced = cache::signing_key({.home = home.path()});
  CHECK(replaced != key);
  CHECK(cache::signing_key({.home = home.path()}) == replaced);
}

TEST_CASE("a Redis URL gives addresses and a login, and shows neither user nor password") {
  const cache::RedisUrl full = cache::parse_redis_url(" redis://me:p%40ss:/w@rd@[::1]:7000/3\r\n");
  CHECK((full.login.user == "me" && full.login.password == "p@ss:/w@rd" && full.login.database == 3));
  CHECK((full.addresses[0].host == "::1" && full.addresses[0].port == 7000));
  CHECK(full.shown == "redis://[::1]:7000/3");
  CHECK(cache::parse_redis_url("redis://cache").addresses[0].port == 6379);

  const cache::RedisUrl socket = cache::parse_redis_url("unix://:secret@/run/my%20redis.sock?db=2");
  CHECK((socket.addresses[0].host == "/run/my redis.sock" && socket.login.database == 2));
  CHECK(socket.login.password == "secret");

  const cache::RedisUrl sentinels = cache::parse_redis_url("redis+sentinel://a,b:1/main/4?sentinel_password=s@cret");
  CHECK((sentinels.master == "main" && sentinels.login.database == 4 && sentinels.addresses.size() == 2));
  CHECK(sentinels.sentinel_login.password == "s@cret");
  CHECK(sentinels.shown == "redis+sentinel://a,b:1/main/4");

  const cache::RedisUrl cluster = cache::parse_redis_url("rediss+cluster://:secret@a, [::1]:2?ca=/my%20ca.pem");
  CHECK((cluster.cluster && cluster.tls->ca == "/my ca.pem" && cluster.addresses[1].text() == "[::1]:2"));
  CHECK(cluster.shown == "rediss+cluster://a, [::1]:2");

  for (const char* bad : {"cache:6379",
                          "http://:secret@a",
                          "redis://:secret@",
                          "redis://a:0",
                          "redis://a:secret",
                          "redis://a/x",
                          "redis://a,b",
                          "redis://:secret%@a",
                          "unix://a",
                          "redis://a?secret=1",
                          "redis+sentinel://a",
                          "redis://fd00::1",
                          "redis://a?ca=/ca.pem",
                          "rediss://a?ca=",
                          "rediss://a?ca=/ca.pem?password=secret",
                          "rediss://a?key=/key.pem",
                          "rediss:///socket",
                          "rediss+unix:///socket",
                          "redis+cluster://a/1",
                          "redis+cluster:///socket"}) {
    CHECK_THROWS_WITH(cache::parse_redis_url(bad), Contains("the Redis URL") && !Contains("secret"));
  }
}

TEST_CASE("a cluster's slots and redirections are read as its specification says") {
  CHECK(cache::slot_of("123456789") == 0x31C3);
  const auto read = [](const char* text) {
    return cache::Redirection::read({.kind = cache::RedisReply::Kind::error, .text = text}, {"asked", 1});
  };
  CHECK(read("MOVED 3999 ::1:6381")->to.text() == "[::1]:6381");
  CHECK(read("MOVED 3999 :6381")->to.text() == "asked:6381");
  CHECK(read("ASK 3999 node:6381")->only_once);
  CHECK_FALSE(read("OOM command not allowed"));
  for (const char* bad : {"MOVED 3999 ?:6381", "MOVED 3999 /run/socket:0", "MOVED "})
    CHECK_THROWS_AS(read(bad), ir::Error);
}

}  // namespace
}  // namespace fxfarm::testing
