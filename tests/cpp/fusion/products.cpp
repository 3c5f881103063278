// Which products get a kernel, in which form, and what joins them.
#include <catch2/catch.hpp>

#include "fusion/compiled.hpp"

namespace fxfarm::test {
namespace {

using ir::ProductForm;

/// `%x` times three weights, as linear layers have them, and then `rest`.
Compiled linear(int rows, const std::string& rest) {
  const std::string x = "float32[" + std::to_string(rows) + ", 64]";
  std::string text = "graph(%x: " + x + ", %bias: float32[256]";
  for (const char* name : {"u", "v", "w"}) text += std::string(", %") + name + ": float32[64, 256]{1, 64}";
  return Compiled(text + ") {\n%y: float32[" + std::to_string(rows) + ", 256] = aten.mm.default(%x, %u)\n" + rest +
                  " }");
}

ProductForm form_for(int rows) { return linear(rows, "return %y").kernel().product.value().form; }

TEST_CASE("weights are read in place unless the input is the larger matrix") {
  CHECK(form_for(1) == ProductForm::depth);
  CHECK(form_for(32) == ProductForm::rows);
  CHECK(form_for(4096) == ProductForm::columns);
}

TEST_CASE("pointwise readers become the epilogue, and the sums are stored only for other readers") {
  const std::string tail = R"(%a: float32[32, 256] = aten.add.Tensor(%y, %bias, 1)
                              %b: float32[32, 256] = aten.tanh.default(%a)
                              return %b)";
  const Compiled alone = linear(32, tail);
  CHECK(alone.work() == Lines{"mm_add_tanh 1 32 256"});
  CHECK(alone.indices(ir::InstrKind::store).size() == 1);
  const Compiled kept = linear(32, tail + ", %y");
  CHECK(kept.work() == Lines{"mm_add_tanh 1 32 256"});
  CHECK(kept.indices(ir::InstrKind::store).size() == 2);
}

TEST_CASE("a reduction, a transposition or a hint keeps a reader apart") {
  const std::string reader = GENERATE("%r: float32[32] = aten.sum.dim_IntList(%y, [1], false, None)",
                                      "%r: float32[32, 256]{1, 32} = aten.tanh.default(%y)",
                                      R"(%r: float32[32, 256] = aten.tanh.default(%y) {hints={fuse="false"}})");
  CHECK(linear(32, reader + "\nreturn %r").work().size() == 2);
}

TEST_CASE("products of one input are one kernel, unless one needs another") {
  const std::string others = R"(%p: float32[32, 256] = aten.mm.default(%x, %v)
                                %q: float32[32, 256] = aten.addmm.default(%bias, %x, %w, 1, 1)
                                return %y, %p, %q)";
  const Compiled shared = linear(32, others);
  CHECK(shared.work().size() == 1);
  CHECK(shared.kernel().product.value().rights.size() == 3);
  CHECK(linear(32, "%p: float32[32, 256] = aten.addmm.default(%y, %x, %v, 1, 1)\nreturn %p").work().size() == 2);
}

TEST_CASE("products of different shapes share their code") {
  const Compiled chain(R"(graph(%x: float32[40, 50], %u: float32[50, 70], %v: float32[70, 96]) {
    %y: float32[40, 70] = aten.mm.default(%x, %u)
    %z: float32[40, 96] = aten.mm.default(%y, %v)
    return %z })");
  CHECK(chain.steps(ir::StepKind::kernel).size() == 2);
  CHECK(chain.planned.kernels.size() == 1);
}

}  // namespace
}  // namespace fxfarm::test
