#include "messages/options.hpp"

#include <catch2/catch.hpp>

using namespace fxfarm::messages;
using Catch::Contains;

TEST_CASE("the option table covers every option, and each reads back what it shows") {
  std::vector<std::string> fields;
  Options::each_field([&](std::string_view name, auto) { fields.emplace_back(name); });
  std::vector<std::string> rows;
  for (const OptionInfo& option : option_table()) {
    rows.push_back(option.name);
    const std::string value = option.choices.empty() ? "a,b" : option.choices.back();
    Options options;
    set_option(options, option.name, value);
    CHECK(options != Options());
    CHECK(option_text(options, option.name) == value);
  }
  CHECK(rows == fields);
}

TEST_CASE("options name their mistakes") {
  Options options;
  set_option(options, "strict", " TRUE\r");
  set_option(options, "url", " a , b,");
  CHECK(options.url == std::vector<std::string>{"a", "b"});
  CHECK_THROWS_WITH(set_option(options, "strict", "maybe"), Contains("'strict' cannot be 'maybe'"));
  CHECK(options.strict);
  CHECK_THROWS_WITH(set_option(options, "cache", "no"), Contains("on, read-only, off"));
  CHECK_THROWS_WITH(set_option(options, "speed", "1"), Contains("unknown option 'speed'"));
}
