#include <catch2/catch.hpp>
#include <set>

#include "cache/keys/differences.hpp"
#include "cache/timing.hpp"
#include "harness.hpp"

namespace fxfarm::testing {
namespace {

using messages::CompileRequest;
using Edit = std::function<void(CompileRequest&)>;
using Lines = std::vector<std::string>;

messages::ClientPass pass(std::string name, std::optional<std::string> uuid = "1", ir::Stage stage = ir::Stage::joint) {
  return {{stage, std::move(name), std::move(uuid)}, {{"closure factor", "2"}}};
}

CompileRequest base() {
  CompileRequest request = request_of();
  request.passes = {pass("fuse_rope"), pass("scale")};
  return request;
}

Lines differences(const CompileRequest& from, const CompileRequest& to) {
  REQUIRE(key_of(from).digest != key_of(to).digest);
  return cache::lines_of(
      cache::differences(cache::describe(key_of(from), from.program), cache::describe(key_of(to), to.program)));
}

Lines after(const Edit& edit) {
  CompileRequest edited = base();
  edit(edited);
  return differences(base(), edited);
}

ir::Node& node(CompileRequest& request) { return request.program.graph.nodes.front(); }

TEST_CASE("each part of a request is in the key, and a change in it is named") {
  const std::vector<std::pair<std::string, Edit>> cases = {
      {"input 0: size [8, 64] -> [16, 64]", [](auto& r) { r.program = program_of("torch.sin", "16"); }},
      {"input 0: stride [64, 1] -> [1, 8]", [](auto& r) { r.program.graph.types[0].strides = {1, 8}; }},
      {"input 0: dtype float32 -> float64", [](auto& r) { r.program.graph.types[0].dtype = ir::DType::float64; }},
      {"input 0: requires_grad off -> on", [](auto& r) { r.state.inputs[0].requires_grad = true; }},
      {"input 0: traits default -> [neg]", [](auto& r) { r.state.inputs[0].traits = {"neg"}; }},
      {"input 0: byte_distance default -> 4", [](auto& r) { r.state.inputs[0].byte_distance = 4; }},
      {"op 0: torch.sin -> torch.cos", [](auto& r) { r.program = program_of("torch.cos"); }},
      {"op 0 (torch.sin): arguments (%0) -> (%0, 2)", [](auto& r) { node(r).args.emplace_back(2); }},
      {"op 0 (torch.sin): hints {} -> {fuse=false}", [](auto& r) { node(r).origin.hints["fuse"] = "false"; }},
      {"op 0 (torch.sin): hints {} -> {backward a=1}", [](auto& r) { node(r).origin.backward_hints["a"] = "1"; }},
      {"graph: content changed", [](auto& r) { node(r).origin.checkpoint = ir::Checkpoint::recompute; }},
      {"PyTorch state: autocast off -> on", [](auto& r) { r.state.autocast = true; }},
      {"PyTorch state: mkldnn default -> False", [](auto& r) { r.state.settings["mkldnn"] = "False"; }},
      {"option cache_tag: none -> v2", [](auto& r) { r.options.cache_tag = "v2"; }},
      {"pass fuse_rope: uuid changed", [](auto& r) { r.passes[0].identity.uuid = "2"; }},
      {"pass scale: closure factor changed", [](auto& r) { r.passes[1].fingerprint["closure factor"] = "3"; }},
      {"pass scale: removed", [](auto& r) { r.passes.pop_back(); }},
      {"pass new: added", [](auto& r) { r.passes.push_back(pass("new")); }},
      {"passes: order changed", [](auto& r) { std::swap(r.passes[0], r.passes[1]); }},
      {"target: x86_64_v3 -> x86_64_v2", [](auto& r) { r.target = ir::Target::x86_64_v2; }},
      {"PyTorch: build 2.14.1 -> 2.15.0", [](auto& r) { r.torch_build = "2.15.0"; }},
      {"fxfarm: client build changed", [](auto& r) { r.client_build = "other"; }},
  };
  for (const auto& [line, edit] : cases) CHECK(after(edit) == Lines{line});
}

TEST_CASE("the compiler's build and its plug-ins are in the key") {
  const auto with_plugin = [](const char* uuid) {
    return key_of(base(), {"build", {{ir::Stage::post_grad, "plugin", uuid}}}).digest;
  };
  CHECK(key_of(base(), {"other", {}}).digest != key_of(base()).digest);
  CHECK(with_plugin("1") != key_of(base()).digest);
  CHECK(with_plugin("1") != with_plugin("2"));
}

TEST_CASE("numbers count by their type and bits") {
  std::set<std::string> keys;
  const ir::ArgList numbers{0, 0.0, -0.0, false, 1, 1.0, true};
  for (const ir::Arg& number : numbers) {
    CompileRequest request = base();
    node(request).args.push_back(number);
    keys.insert(key_of(request).digest);
  }
  CHECK(keys.size() == numbers.size());
}

TEST_CASE("source lines, samples and the order of guards are in no key") {
  CompileRequest a = request_of(program_of("torch.sin", "s0", 8));
  CompileRequest b = request_of(program_of("torch.sin", "s0", 32));
  node(a).regions = node(b).regions = {a.program.graph};
  node(b).origin.source = node(b).regions[0].nodes[0].origin.source = "/home/someone/model.py:12";
  a.program.guards = {ir::parse_expr("lt(s0, 100)"), ir::parse_expr("ne(s0, 3)")};
  b.program.guards = {a.program.guards[1], a.program.guards[0]};
  CHECK(key_of(a).digest == key_of(b).digest);

  b.program.symbols[0].range.upper = 64;
  CHECK(differences(a, b) == Lines{"symbol s0: range [2, inf] -> [2, 64]"});
}

TEST_CASE("the order in which options name passes is in no key") {
  CompileRequest a = base();
  CompileRequest b = base();
  a.options.disable_passes = {"cse", "decompose"};
  b.options.disable_passes = {"decompose", "cse", "cse"};
  CHECK(key_of(a).digest == key_of(b).digest);
}

TEST_CASE("a kernel's key covers its structure, its target and the build") {
  const ir::Kernel kernel;
  const std::string key = cache::kernel_key(kernel, ir::Target::x86_64_v3, "a");
  CHECK(key == cache::kernel_key(ir::Kernel{}, ir::Target::x86_64_v3, "a"));
  CHECK(key != cache::kernel_key({.parallel = false}, ir::Target::x86_64_v3, "a"));
  CHECK(key != cache::kernel_key(kernel, ir::Target::x86_64_v2, "a"));
  CHECK(key != cache::kernel_key(kernel, ir::Target::x86_64_v3, "b"));
}

TEST_CASE("the pre-grad timing follows the table") {
  using enum ir::PreGradTiming;
  const ir::PassIdentity with{ir::Stage::pre_grad, "with", "1"};
  const std::vector<ir::PassIdentity> complete{with};
  const std::vector<ir::PassIdentity> lacking{with, {ir::Stage::pre_grad, "without"}};

  CHECK(cache::arbitrate(early, complete).timing == early);
  CHECK(cache::arbitrate(early, lacking).timing == early);
  CHECK(cache::arbitrate(early, lacking).warnings.empty());
  CHECK(cache::arbitrate(late, complete).timing == late);
  CHECK_THROWS_WITH(cache::arbitrate(late, lacking), Catch::Contains("pass without has no UUID"));
  CHECK(cache::arbitrate(default_, {}).timing == late);
  CHECK(cache::arbitrate(default_, complete).timing == late);
  const cache::Arbitration decided = cache::arbitrate(default_, lacking);
  CHECK(decided.timing == early);
  CHECK(decided.warnings.size() == 1);
  CHECK_FALSE(decided.bypass);
}

}  // namespace
}  // namespace fxfarm::testing
