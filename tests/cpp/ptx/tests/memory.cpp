#include <bit>
#include <catch2/catch.hpp>
#include <thread>

#include "ptx/tests/kernels.hpp"

namespace fxfarm::testing::ptx {
namespace {

using Catch::Contains;

/// %d1 is the thread's word of a shared array, and %d2 that of the thread beside it.
TestKernel with_shared(const std::string& body) {
  return {R"(.shared .align 4 .b8 tile[256];
    mov.u64 %d0, tile;
    mad.wide.u32 %d1, %t, 4, %d0;
    xor.b32 %r9, %t, 1;
    mad.wide.u32 %d2, %r9, 4, %d0;)" +
          body};
}

TEST_CASE("loads widen and stores narrow") {
  CHECK(result_of("st.global.u8 [%data+8], 0x180; ld.global.s8 %r0, [%data+8]") == 0xffffff80);
  CHECK(result_of("st.global.u32 [%data+8], -1; ld.u16 %d0, [%data+8]") == 0xffff);
  CHECK(result_of("st.global.v2.u32 [%data+8], {1, 2}; ld.global.v4.u16 {%h1, %h2, %h0, %h3}, [%data+8]") == 2);
}

TEST_CASE("variables have their initial values, and each thread its own locals") {
  const Outcome outcome =
      run({.body = R"(
    .local .align 4 .b8 depot[8];
    cvta.local.u64 %d1, depot;
    st.u32 [%d1+4], %t;
    ld.global.u64 %d2, [pointer];
    ld.u32 %r1, [%d2+4];
    ld.const.u32 %r2, [table+8];
    ld.local.u32 %r3, [depot+4];
    add.u32 %r4, %r1, %r2;
    add.u32 %r5, %r4, %r3;
    st.global.u32 [%own], %r5;)",
           .declarations = ".const .u32 table[3] = {7, 100}; .global .u64 pointer = generic(table);"});
  for (unsigned thread = 0; thread < 64; ++thread) CHECK(outcome.words[thread] == 100 + thread);
}

TEST_CASE("an array parameter is read at a computed offset") {
  const Module module(TestKernel{.body = "", .declarations = R"(
    .entry pick(.param .align 8 .b8 array[16], .param .u64 out) {
      .reg .b32 %r<2>;
      .reg .b64 %d<4>;
      mov.b64 %d0, array;
      mov.u32 %r0, %tid.x;
      mad.wide.u32 %d1, %r0, 4, %d0;
      ld.param.u32 %r1, [%d1];
      ld.param.u64 %d2, [out];
      red.global.add.u32 [%d2], %r1;
    })"}
                          .text());
  const std::uint32_t array[] = {1, 20, 300, 4000};
  std::uint32_t sum = 0;
  const auto out = reinterpret_cast<std::uintptr_t>(&sum);
  const void* const parameters[] = {array, &out};
  Launch launch{{}, {4}, parameters, [&](std::uintptr_t) { return Allocation{out, out + sizeof sum}; }};
  module.run("pick", launch);
  CHECK(sum == 4321);
  launch.block.x = 5;
  CHECK_THROWS_WITH(module.run("pick", launch), Contains("offset 16 is outside `array`, in thread 4"));
}

TEST_CASE("atomics apply every lane's update") {
  CHECK(std::bit_cast<float>(run({"red.global.add.f32 [%data], 0f3F000000;"}).words[0]) == 32);
  CHECK(run({"red.global.add.f32 [%data], 0f00000001;"}).words[0] == 0);
  CHECK(run({"atom.global.add.f64 %d0, [%data], 0d3FF0000000000000;"}).words[1] == 0x40500000);
  CHECK(run({"atom.or.b32 %r0, [%data], %t;"}).words[0] == 63);
  CHECK(run({R"(retry:
    ld.volatile.global.u32 %r1, [%data];
    add.u32 %r2, %r1, 2;
    atom.global.cas.b32 %r3, [%data], %r1, %r2;
    setp.ne.u32 %p1, %r3, %r1;
    @%p1 bra retry;)"})
            .words[0] == 128);
}

TEST_CASE("several threads launch one module at once") {
  const TestKernel kernel =
      with_shared("st.shared.u32 [%d1], 1; bar.sync 0; ld.shared.u32 %r0, [%d2]; red.global.add.u32 [%data], %r0;");
  const Module module(kernel.text());
  std::uint32_t sum = 0;
  const auto out = reinterpret_cast<std::uintptr_t>(&sum);
  const void* const parameters[] = {&out};
  const Launch launch{{500}, {64}, parameters, [&](std::uintptr_t) { return Allocation{out, out + sizeof sum}; }};
  std::thread other([&] { module.run("k", launch); });
  module.run("k", launch);
  other.join();
  CHECK(sum == 2 * 500 * 64);
}

TEST_CASE("traffic tells coalesced, strided and broadcast accesses apart") {
  const auto traffic_of = [](const std::string& body) {
    const Traffic traffic = run({.body = body, .block = {32}}).traffic;
    return std::array{traffic.requests, traffic.bytes, traffic.sectors};
  };
  using Counts = std::array<std::int64_t, 3>;
  CHECK(traffic_of("st.global.u32 [%own], 1;") == Counts{1, 128, 4});
  CHECK(traffic_of("ld.u32 %r0, [%own+4];") == Counts{1, 128, 5});
  CHECK(traffic_of("ld.global.nc.u32 %r0, [%data];") == Counts{1, 4, 1});
  CHECK(traffic_of("mad.wide.s32 %d1, %t, -64, %data; ld.global.u32 %r0, [%d1+2048];") == Counts{1, 128, 32});
  CHECK(traffic_of("mad.wide.u32 %d1, %t, 16, %data; st.global.v4.u32 [%d1], {%t, %t, %t, %t};") == Counts{1, 512, 16});
}

TEST_CASE("an access out of bounds or out of alignment is a fault") {
  CHECK_THAT(fault_of({"ld.global.u32 %r0, [%own+3844];"}), Contains("outside every allocation, in thread 63"));
  CHECK_THAT(fault_of({"st.global.u8 [%data+-1], 0;"}), Contains("outside every allocation"));
  CHECK_THAT(fault_of({"ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%data+8];"}), Contains("misaligned"));
  CHECK_THAT(fault_of({".local .b32 a; .local .b32 b; st.local.u32 [a+4], 0;"}), Contains("outside `a`"));
  CHECK_THAT(fault_of(with_shared("st.shared.u32 [%d1+-4], 0;")), Contains("offset -4 is outside `tile`"));
  CHECK_THAT(fault_of(with_shared("st.shared.u64 [tile], 0;")), Contains("aligned to 4, is misaligned"));
  CHECK_THAT(fault_of(with_shared("st.u32 [%d1], 0;")), Contains("outside every allocation"));
}

TEST_CASE("shared memory is written before it is read, by the same block") {
  CHECK_THAT(fault_of(with_shared("st.shared.u16 [%d1], 0; ld.shared.u32 %r0, [%d1];")), Contains("not written"));
  TestKernel second_block =
      with_shared("setp.eq.u32 %p1, %b, 0; @%p1 st.shared.u32 [%d1], 0; ld.shared.u32 %r0, [%d1];");
  second_block.grid = {2};
  CHECK_THAT(fault_of(second_block), Contains("not written") && Contains("block (1, 0, 0)"));
}

TEST_CASE("a race in shared memory is found in either order") {
  const bool backwards = GENERATE(false, true);
  const auto fault = [&](const std::string& rest) {
    TestKernel kernel = with_shared("st.shared.u32 [%d1], %t;" + rest);
    kernel.backwards = backwards;
    return fault_of(kernel);
  };
  CHECK_THAT(fault("ld.shared.u32 %r0, [%d2];"), Contains("race"));
  CHECK_THAT(fault("st.shared.u8 [%d2+3], 0;"), Contains("race"));
  CHECK_THAT(fault("bar.sync 0; ld.shared.u32 %r0, [%d2]; st.shared.u32 [%d1], 0;"), Contains("race"));
  CHECK_THAT(fault("bar.sync 0; ld.shared.u32 %r0, [tile]; setp.eq.u32 %p1, %t, 63; @%p1 st.shared.u32 [tile], 0;"),
             Contains("race"));
  CHECK_THAT(fault("bar.sync 0; red.shared.add.u32 [tile], 1; ld.shared.u32 %r0, [tile];"), Contains("race"));
  CHECK(fault("bar.sync 0; red.shared.add.u32 [tile], 1; bar.sync 0; ld.shared.u32 %r0, [tile];") == "no fault");
  CHECK(fault("bar.sync 0; st.shared.u8 [%d1], 0; st.shared.u8 [%d2+1], 0;") == "no fault");
  CHECK(run(with_shared("st.shared.u32 [%d1], %t; bar.sync 0; ld.shared.u32 %r0, [%d2]; st.global.u32 [%own], %r0;"))
            .words[6] == 7);
}

TEST_CASE("unordered stores to a global byte have to agree") {
  CHECK_THAT(fault_of({"st.global.u32 [%data], %t;"}), Contains("race in global memory"));
  CHECK_THAT(fault_of({.body = "bar.sync 0; st.global.u32 [%own], %b;", .grid = {2}}),
             Contains("race in global memory"));
  CHECK(fault_of({.body = "st.global.u32 [%data], 1;", .grid = {2}}) == "no fault");
  CHECK(fault_of({"st.global.u32 [%own], 1; st.global.u32 [%own], 2;"}) == "no fault");
  CHECK(fault_of({"st.global.u32 [%own], 1; bar.sync 0; st.global.u32 [%own+4], 2;"}) == "no fault");
}

TEST_CASE("a launch may not write what it reads through the non-coherent cache") {
  CHECK_THAT(fault_of({"ld.global.nc.u32 %r0, [%own]; st.global.u8 [%own+3], 1;"}), Contains("both writes"));
  CHECK_THAT(fault_of({"red.global.add.u32 [%own], 1; ld.global.nc.u32 %r0, [%own];"}), Contains("both writes"));
  CHECK(fault_of({"ld.global.nc.u16 %h0, [%own]; st.global.u16 [%own+2], 1;"}) == "no fault");
}

}  // namespace
}  // namespace fxfarm::testing::ptx
