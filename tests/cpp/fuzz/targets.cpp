#include "fuzz/targets.hpp"

#include "cache/entries/seal.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "messages/codec.hpp"
#include "messages/stored.hpp"

namespace fxfarm::fuzz {
namespace {

using messages::decode;
using messages::encode;

constexpr std::string_view joint_text = R"(fxfarm.ir 1 joint
symbol {sample=8, range={lower=2}}
guard eq(mod(s0, 2), 0)
convention {outputs=[{}]}
graph(%0: float32[s0, 4], %1: float32[4, 3]{1, 4}) {
  %2: float32[s0, 3] = aten.mm.default(%0, %1) {source="m.py:7", hints={fuse="false"}}
  %3: float32[s0, 3] = aten.add.Tensor(%2, 1.5, 1)
  %4: float32[s0] = aten.amax.default(%3, [1], false)
  %5: int8[2] = fxfarm.constant(bytes("00ff"))
  return %4
})";

constexpr std::string_view dynamo_text = R"(fxfarm.ir 1 dynamo
symbol {sample=8}
graph(%0: float32[2*s0 + 1], %1: int64(s0)) {
  %2: bool[] = method.f(%0, !slice(None, floordiv(s0, 2), 2), [-0.0, true], dtype=bfloat16)
  %3: int8[0] = higher_order.g(!region(0)) with graph(%0: int8[0]) {
    return %0
  }
  return %2, None
})";

constexpr std::string_view record_name = "default/entry/seed";
constexpr std::string_view secret = "a secret of exactly 32 bytes....";

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

void read_message(std::string_view bytes) {
  const auto request = decode<messages::CompileRequest>(bytes);
  require(decode<messages::CompileRequest>(encode(request)) == request, "a request changed on its second trip");
  ir::verify(request.program);
}

void read_text(std::string_view text) {
  const ir::Program program = ir::parse_program(text);
  ir::verify(program);
  ir::to_text(program);
}

messages::Entry seed_entry() {
  const ir::Program program = ir::parse_program(joint_text);
  return {.summary = "seed",
          .variants = {{program.symbols, program.guards, "artifact"}, {.failure = messages::Failed{.message = "no"}}}};
}

/// No mutation gets past a signature, so the bytes are also read as what an envelope holds.
void read_entry(std::string_view bytes) {
  static const std::string genuine = encode(seed_entry());
  try {
    require(cache::unseal(record_name, bytes, secret) == genuine, "a forged record was accepted");
  } catch (const ir::Error&) {
    for (const messages::Variant& variant : decode<messages::Entry>(bytes).variants) {
      const std::vector<std::int64_t> samples = ir::Program{.symbols = variant.symbols}.samples();
      for (const ir::Expr& guard : variant.guards) ir::evaluate(guard, samples);
    }
  }
}

std::string request_for(std::string_view text) {
  return encode(messages::CompileRequest{.program = ir::parse_program(text),
                                         .state = {.inputs = {{.requires_grad = true}, {}}},
                                         .options = {{.cache_tag = "tag", .farm_passes = {"mine"}}},
                                         .passes = {{{ir::Stage::joint, "pass", "uuid"}, {{"code", "digest"}}}}});
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all{
      {"message", read_message, {request_for(joint_text), request_for(dynamo_text)}},
      {"text", read_text, {std::string(joint_text), std::string(dynamo_text)}},
      {"entry", read_entry, {encode(seed_entry()), cache::seal(record_name, encode(seed_entry()), secret)}}};
  return all;
}

}  // namespace fxfarm::fuzz
