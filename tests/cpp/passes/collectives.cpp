#include "run.hpp"

using namespace fxfarm;
using namespace fxfarm::testing;

namespace {

std::string start(const std::string& name, const std::string& operand) {
  return " %" + name + "_sent: float32[4, 4] = _c10d_functional.all_reduce.default(%" + operand +
         R"(, "sum", "0") {effect=ordered})";
}

std::string wait_for(const std::string& name) {
  return " %" + name + ": float32[4, 4] = _c10d_functional.wait_tensor.default(%" + name + "_sent) {effect=ordered}";
}

std::string product(const std::string& name, const std::string& operand) {
  return " %" + name + ": float32[4, 4] = aten.mm.default(%" + operand + ", %w)";
}

void check_order(const std::string& before, const std::string& expected) {
  const auto ops = [](const std::vector<std::string>& names, const std::string& body) {
    ir::Program program = after({}, "graph(%x: float32[4, 4], %w: float32[4, 4]) {" + body + " return %a, %b }");
    program.level = ir::Level::partitioned;
    passes::run_named(names, program, passes::Registry(), {});
    ir::verify(program);
    ir::compact(program.graph);
    return ir::to_text(program);
  };
  CHECK(ops({"overlap_collectives"}, before) == ops({}, expected));
}

}  // namespace

TEST_CASE("a product that does not need a collective runs before the wait for it") {
  const std::string negation = " %n: float32[4, 4] = aten.neg.default(%x)";
  check_order(start("s", "x") + wait_for("s") + product("a", "s") + negation + product("b", "n") + product("c", "x"),
              start("s", "x") + negation + product("b", "n") + wait_for("s") + product("a", "s") + product("c", "x"));
}

TEST_CASE("a collective starts before a product that it does not need") {
  check_order(product("p", "x") + product("b", "w") + start("a", "p") + wait_for("a"),
              product("p", "x") + start("a", "p") + product("b", "w") + wait_for("a"));
}

TEST_CASE("collectives start in their order, and run side by side") {
  check_order(start("a", "x") + wait_for("a") + start("b", "w") + wait_for("b"),
              start("a", "x") + start("b", "w") + wait_for("a") + wait_for("b"));
}

TEST_CASE("a wait stays before what needs it, and before other effects") {
  const std::string needed = start("a", "x") + wait_for("a") + start("b", "a") + wait_for("b");
  check_order(needed, needed);
  const std::string printed =
      start("a", "x") + wait_for("a") + " print() {effect=ordered}" + start("b", "w") + wait_for("b");
  check_order(printed, printed);
}
