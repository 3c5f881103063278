#include "messages/codec.hpp"

#include <catch2/catch.hpp>
#include <cmath>

#include "messages/client.hpp"

using namespace fxfarm;
using namespace std::string_literals;
using Catch::Contains;
using messages::decode;
using messages::encode;

TEST_CASE("every kind of argument comes back as it was") {
  const ir::Expr size = ir::floordiv(ir::Expr::symbol(0) * 3 + 1, ir::Expr::symbol(1));
  const ir::Expr scale = ir::Expr::apply(ir::Fn::truediv, {ir::Expr::real(2.0), ir::Expr::leaf(ir::Fn::fsymbol, 2)});
  const ir::Arg arg = ir::ArgList{{},
                                  true,
                                  1,
                                  1.0,
                                  -0.0,
                                  std::nan(""),
                                  INT64_MIN,
                                  "text",
                                  ir::Ref{7},
                                  size,
                                  scale,
                                  ir::Bytes{"\0\xff"s},
                                  ir::DType::bool_,
                                  ir::ArgList{},
                                  ir::Tagged{"device", {"cpu"}}};
  CHECK(decode<ir::Arg>(encode(arg)) == arg);
}

TEST_CASE("the encoding is the documented one") {
  CHECK(encode(ir::Arg(2.0)) == "\xcb\x40\0\0\0\0\0\0\0"s);
  CHECK(encode(ir::Arg(ir::Ref{3})) == "\x81\xa5value\x03");
  CHECK(encode(ir::Expr::symbol(1)) == "\x92\xa6symbol\x01");
  CHECK(encode(ir::Tracer::auto_) == "\xa4"s + "auto");
  CHECK(encode(messages::Failed{}) == "\x80");
  CHECK(encode(messages::Failed{.message = "m"}) == "\x81\xa7message\xa1m");
}

TEST_CASE("unknown fields are skipped, but unknown options are not") {
  CHECK(decode<messages::Failed>("\x82\xa3new\x92\x81\x01\x02\xc0\xa7message\xa1m").message == "m");
  CHECK_THROWS_WITH(decode<messages::Options>("\x81\xa5turbo\xc3"), Contains("unknown option 'turbo'"));
}

TEST_CASE("an error gives the path of the field") {
  CHECK_THROWS_WITH(decode<ir::Program>("\x81\xa5graph\x81\xa6inputs\x91\xa1x"),
                    "cannot read Program.graph.inputs: expected integer, found string");
  CHECK_THROWS_WITH(decode<ir::Target>("\xa3z80"), Contains("'z80' is not one of x86_64_v2"));
  CHECK_THROWS_WITH(decode<std::int32_t>(encode(std::int64_t{1} << 40)), Contains("is outside"));
}

TEST_CASE("no beginning of a message is a message, and nor is more than one") {
  const std::string whole = encode(messages::Compiled{.artifact = {"abc"}, .key = "k", .seconds = {{"joint", 0.5}}});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK_THROWS_WITH(decode<messages::Compiled>(whole.substr(0, size)), Contains("truncated"));
  }
  CHECK_THROWS_WITH(decode<messages::Compiled>(whole + '\0'), Contains("1 stray bytes"));
}

TEST_CASE("a few bytes cannot cost much") {
  CHECK_THROWS_WITH(decode<ir::Arg>("\xdd\xff\xff\xff\xff\xc0"), Contains("truncated"));
  CHECK_THROWS_WITH(decode<ir::Arg>(std::string(100'000, '\x91') + '\xc0'), Contains("nested more than 256 deep"));

  messages::Writer product;
  constexpr int factors = 40;
  product.array(1 + factors);
  product.text("mul");
  for (int i = 0; i < factors; ++i) messages::write_value(product, ir::Expr::symbol(i) + 1);
  CHECK_THROWS_WITH(decode<ir::Expr>(product.take()), Contains("too many terms"));
}
