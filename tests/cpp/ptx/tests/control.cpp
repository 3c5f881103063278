#include <catch2/catch.hpp>

#include "ptx/tests/kernels.hpp"

namespace fxfarm::testing::ptx {
namespace {

using Catch::Contains;

TEST_CASE("lanes meet again after a loop and after a block that lies out of line") {
  const Outcome outcome = run({R"(
    mov.u32 %r0, 0;
    mov.u32 %r1, 0;
    bra.uni head;
  done:
    st.global.u32 [%own], %r0;
    ret;
  latch:
    add.u32 %r1, %r1, 1;
    setp.gt.u32 %p1, %r1, %t;
    @%p1 bra done;
  head:
    add.u32 %r0, %r0, 1;
    setp.eq.u32 %p1, %r1, 5;
    @!%p1 bra latch;
    add.u32 %r0, %r0, 100;
    bra.uni latch;)"});
  for (unsigned thread = 0; thread < 64; ++thread) CHECK(outcome.words[thread] == thread + (thread >= 5 ? 101 : 1));
  CHECK(outcome.traffic.requests == 2);
}

TEST_CASE("shuffles pick the documented lane") {
  const auto shuffled = [](const std::string& shuffle) { return run({shuffle + "st.global.u32 [%own], %r0;"}).words; };
  CHECK(shuffled("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;")[33] == 36);
  CHECK(shuffled("shfl.sync.idx.b32 %r0, %t, 2, 0x181f, -1;")[13] == 10);
  const auto down = shuffled("shfl.sync.down.b32 %r0, %t, 2, 31, -1;");
  CHECK((down[29] == 31 && down[30] == 30));
  const auto up = shuffled("shfl.sync.up.b32 %r0|%p1, %t, 2, 0, -1; @!%p1 mov.u32 %r0, 99;");
  CHECK((up[1] == 99 && up[3] == 1));
}

TEST_CASE("a shuffle waits for lanes that come round a loop later") {
  const Outcome outcome = run({R"(
    and.b32 %r1, %t, 1;
  again:
    setp.ne.u32 %p1, %r1, 0;
    @!%p1 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;
    mov.u32 %r1, 0;
    @%p1 bra again;
    st.global.u32 [%own], %r0;)"});
  for (unsigned thread = 0; thread < 64; ++thread) CHECK(outcome.words[thread] == (thread ^ 1));
}

TEST_CASE("a subroutine returns each lane to its own call") {
  const auto call = [](const std::string& guard, const std::string& argument) {
    return "{ .param .b32 in; .param .b32 out; st.param.b32 [in+0], " + argument + ";" + guard +
           " call (out), twice, (in); ld.param.b32 %r1, [out+0]; }" + guard + " mov.b32 %r0, %r1;";
  };
  const Outcome outcome =
      run({.body = "setp.lt.u32 %p1, %t, 7;" + call("@%p1", "%t") + call("@!%p1", "50") + "st.global.u32 [%own], %r0;",
           .declarations = R"(.func (.param .b32 y) twice(.param .b32 x) {
             .reg .b32 %r<2>;
             ld.param.b32 %r0, [x];
             add.u32 %r1, %r0, %r0;
             st.param.b32 [y+0], %r1;
             ret;
           })"});
  for (unsigned thread = 0; thread < 64; ++thread) CHECK(outcome.words[thread] == (thread < 7 ? 2 * thread : 100));
}

TEST_CASE("a failed assertion carries the kernel's message") {
  const std::string declaration =
      ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);\n";
  const TestKernel kernel{.body = R"(
    setp.ne.u32 %p1, %t, 40;
    @%p1 ret;
    cvta.global.u64 %d1, message;
    { .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 e;
      st.param.b64 [a+0], %d1;
      call.uni __assertfail, (a, b, c, d, e); })",
                          .declarations = declaration + declaration + ".global .b8 message[3] = {110, 111};"};
  CHECK_THROWS_MATCHES(run(kernel), AssertionFailed, Catch::Message("no"));
}

TEST_CASE("blocks run in either order over both axes") {
  TestKernel kernel{.body = R"(
    mov.u32 %r1, %ctaid.y;
    mov.u32 %r2, %nctaid.x;
    mad.lo.u32 %r3, %r1, %r2, %b;
    atom.global.exch.b32 %r0, [%data], %r3;)",
                    .grid = {3, 2}};
  CHECK(run(kernel).words[0] == 5);
  kernel.backwards = true;
  CHECK(run(kernel).words[0] == 0);
}

TEST_CASE("a barrier or a shuffle that some threads miss is a fault") {
  CHECK_THAT(fault_of({"setp.lt.u32 %p1, %t, 5; @%p1 ret; bar.sync 0;"}), Contains("never reach a barrier"));
  CHECK_THAT(fault_of({"setp.lt.u32 %p1, %t, 32; @%p1 ret; bar.sync 0;"}), Contains("never reach a barrier"));
  CHECK_THAT(fault_of({"setp.lt.u32 %p1, %t, 32; @%p1 bar.sync 0; @!%p1 bar.sync 0;"}),
             Contains("never reach a barrier"));
  CHECK_THAT(fault_of({"setp.lt.u32 %p1, %t, 5; @%p1 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;"}),
             Contains("never reach a shuffle"));
  CHECK_THAT(fault_of({"shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;"}), Contains("not in its own shuffle's mask"));
  CHECK_THAT(fault_of({"trap;"}), Contains("trapped"));
}

TEST_CASE("a launch has to keep the kernel's and the GPU's bounds") {
  CHECK_THAT(fault_of({.body = "", .attributes = ".maxntid 32, 1, 1"}), Contains(".maxntid"));
  CHECK_THAT(fault_of({.body = "", .attributes = ".reqntid 128"}), Contains(".reqntid"));
  CHECK(fault_of({.body = "", .attributes = ".reqntid 64"}) == "no fault");
  CHECK_THAT(fault_of({.body = "", .grid = {1, 65536}}), Contains("too large"));
  CHECK_THAT(fault_of({.body = "", .grid = {0}}), Contains("empty"));
}

TEST_CASE("what is unknown is a fault that quotes the line") {
  const std::string line =
      GENERATE("frobnicate.b32 %r0, %r1;", "add.fast.s32 %r0, %r1, %r2;", "add.s32 %r0, %r1;", "add.s32 %r0, %r1, %d1;",
               "mov.b32 %r0, %r10;", "ex2.approx.f32 %r0, %r1;", "div.full.f32 %r0, %r1, %r2;", "cvt.s32.f32 %r0, %r1;",
               "bra nowhere;", "ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%data];", ".surprise 1;");
  CHECK_THAT(fault_of({line}), Contains("line 14: " + line));
}

TEST_CASE("a module lists its entries and their parameters") {
  const Module module(
      TestKernel{.body = "", .declarations = ".entry e(.param .align 8 .b8 a[24], .param .u32 b) { ret; }"}.text());
  CHECK(module.has_entry("k"));
  CHECK(!module.has_entry("a"));
  CHECK(module.parameter_sizes("e") == std::vector<std::size_t>{24, 4});
  CHECK_THROWS_AS(module.run("a", {}), Fault);
  CHECK_THROWS_WITH(module.run("e", {}), Contains("number of parameters"));
}

}  // namespace
}  // namespace fxfarm::testing::ptx
