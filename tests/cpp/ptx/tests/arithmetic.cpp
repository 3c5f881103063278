#include <catch2/catch.hpp>
#include <cfenv>

#include "ptx/tests/kernels.hpp"

namespace fxfarm::testing::ptx {
namespace {

void check_results(std::initializer_list<std::pair<const char*, std::uint64_t>> cases) {
  for (const auto& [instructions, expected] : cases) {
    INFO(instructions);
    CHECK(result_of(instructions) == expected);
  }
}

TEST_CASE("integer arithmetic wraps, widens and carries") {
  check_results({
      {"add.s16 %h0, 32767, 1", 0x8000},
      {"sub.u32 %r0, 0, 1", 0xffffffff},
      {"mul.hi.s32 %r0, -2, 3", 0xffffffff},
      {"mul.hi.u32 %r0, -2, 3", 2},
      {"mul.hi.u64 %d0, -1, -1", ~1ULL},
      {"mul.hi.s64 %d0, -1, -1", 0},
      {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
      {"mad.wide.u32 %d0, -1, 2, 3", 0x200000001},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"rem.s32 %r0, -7, 2", 0xffffffff},
      {"div.s64 %d0, 0x8000000000000000, -1", 1ULL << 63},
      {"abs.s16 %h0, -32768", 0x8000},
      {"min.u32 %r0, -1, 1", 1},
      {"min.s32 %r0, -1, 1", 0xffffffff},
      {"add.cc.u64 %d1, -1, 1; addc.u64 %d0, 5, 0", 6},
      {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0", 4},
      {"mov.b32 %r1, 0x0001ffff; add.s16x2 %r0, %r1, %r1", 0x0002fffe},
      {"mov.b32 %r1, 0x0001ffff; mov.b32 %r2, 0; max.s16x2 %r0, %r1, %r2", 0x00010000},
      {"mov.b32 %r1, 0x0001ffff; mov.b32 %r2, 0x00020003; min.u16x2 %r0, %r1, %r2", 0x00010003},
      {"add.u32 %r1, -1, 2; shr.u32 %r0, %r1, 1", 0},
  });
}

TEST_CASE("shifts clamp, and bit fields end at the top bit") {
  check_results({
      {"shl.b32 %r0, 1, 32", 0},
      {"shl.b64 %d0, 1, 64", 0},
      {"shr.u16 %h0, -1, 100", 0},
      {"shr.s32 %r0, -8, 100", 0xffffffff},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 5, 7, 40", 7},
      {"bfe.s32 %r0, 0x0f00, 8, 4", 0xffffffff},
      {"bfe.s32 %r0, 0x80000000, 28, 8", 0xfffffff8},
      {"bfe.u32 %r0, 0x80000000, 28, 8", 8},
      {"bfe.s32 %r0, -1, 3, 0", 0},
      {"bfi.b32 %r0, 0xff, 1, 28, 8", 0xf0000001},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8740", 0xff774480},
      {"popc.b32 %r0, -1", 32},
      {"clz.b64 %r0, 0", 64},
      {"brev.b32 %r0, 3", 0xc0000000},
      {"mov.b16 %h1, -1; mov.b16 %h2, 2; mov.b32 %r0, {%h1, %h2}", 0x0002ffff},
      {"mov.b32 %r1, 0x12345678; { .reg .b16 tmp; mov.b32 {tmp, %h0}, %r1; } mov.b16 %h0, %h0", 0x1234},
  });
}

TEST_CASE("float arithmetic rounds once, and treats NaN and zeros as documented") {
  check_results({
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"add.rp.f32 %r0, 0f3F800000, 0f00000001", 0x3f800001},
      {"add.rn.f32 %r0, 0f00000001, 0f00000001", 2},
      {"add.rn.ftz.f32 %r0, 0f00000001, 0f00000001", 0},
      {"sub.rn.f32 %r0, 0f7F800000, 0f7F800000", 0x7fffffff},
      {"div.rn.f32 %r0, 0f3F800000, 0f40400000", 0x3eaaaaab},
      {"rcp.rz.f32 %r0, 0f40400000", 0x3eaaaaaa},
      {"sqrt.rn.f64 %d0, 0d4000000000000000", 0x3ff6a09e667f3bcd},
      {"min.f32 %r0, 0f7FC00000, 0f3F800000", 0x3f800000},
      {"max.NaN.f32 %r0, 0f3F800000, 0f7FC00000", 0x7fffffff},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 0f80000000, 0f00000000", 0},
      {"copysign.f32 %r0, 0f80000000, 0f3F800000", 0xbf800000},
      {"mov.b32 %r1, 0x3c004000; add.rn.f16x2 %r0, %r1, %r1", 0x40004400},
      // 1.5 × (1 + 2^-7) is a tie, which the tiny addend breaks downwards.
      {"mov.b16 %h1, 0x3fc0; mov.b16 %h2, 0x3f81; mov.b16 %h3, 0x8080; fma.rn.bf16 %h0, %h1, %h2, %h3", 0x3fc1},
  });
}

TEST_CASE("comparisons tell ordered from unordered, and combine") {
  check_results({
      {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 0f00000000", 1},
      {"setp.nan.f64 %p0, 0d7FF8000000000000, 0d0000000000000000", 1},
      {"setp.eq.f32 %p0, 0f80000000, 0f00000000", 1},
      {"setp.lt.s16 %p0, -1, 0", 1},
      {"setp.lo.u16 %p0, -1, 0", 0},
      {"mov.pred %p1, -1; setp.eq.and.s32 %p0, 1, 1, !%p1", 0},
      {"mov.pred %p1, 0; setp.eq.or.s32 %p2|%p0, 1, 2, %p1", 1},
      {"mov.pred %p1, 0; not.pred %p2, %p1; selp.b32 %r0, 3, 4, %p2", 3},
  });
}

TEST_CASE("conversions round and saturate") {
  check_results({
      {"cvt.rni.s32.f32 %r0, 0f40200000", 2},
      {"cvt.rmi.s32.f32 %r0, 0fBF000000", 0xffffffff},
      {"cvt.rzi.s32.f32 %r0, 0f4F000000", 0x7fffffff},
      {"cvt.rzi.u32.f32 %r0, 0fBF800000", 0},
      {"cvt.rzi.u64.f32 %d0, 0f7F800000", ~0ULL},
      {"cvt.rzi.s8.f32 %h0, 0fC4000000", 0xff80},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rzi.s64.f32 %d0, 0f7FC00000", 1ULL << 63},
      {"cvt.rzi.u32.f64 %r0, 0d7FF8000000000000", 0x80000000},
      {"cvt.rpi.f32.f32 %r0, 0fBF000000", 0x80000000},
      {"cvt.sat.f32.f32 %r0, 0f7FC00000", 0},
      {"mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1", 0xffffff80},
      {"cvt.sat.u8.s32 %h0, 300", 255},
      {"cvt.sat.s8.s32 %h0, -300", 0xff80},
      {"cvt.rn.f32.u64 %r0, -1", 0x5f800000},
      {"cvt.rz.f32.u64 %r0, -1", 0x5f7fffff},
      {"cvt.rm.f32.s32 %r0, -16777217", 0xcb800001},
      {"cvt.rn.bf16.f32 %h0, 0f3F808000", 0x3f80},
      {"cvt.rn.bf16.f32 %h0, 0f3F818000", 0x3f82},
      {"cvt.rn.bf16.f32 %h0, 0fFF800001", 0x7fff},
      {"cvt.rn.bf16.f64 %h0, 0d3FF0100000000001", 0x3f81},
      {"cvt.rn.bf16x2.f32 %r0, 0f3F800000, 0f40000000", 0x3f804000},
      {"cvt.rn.f16.f32 %h0, 0f477FF000", 0x7c00},
      {"cvt.rz.f16.f32 %h0, 0f7F000000", 0x7bff},
      {"cvt.rn.f16.f32 %h0, 0f33000000", 0},
      {"cvt.rn.f16.f32 %h0, 0f33000001", 1},
      {"mov.b16 %h1, 0x8001; cvt.f32.f16 %r0, %h1", 0xb3800000},
  });
}

TEST_CASE("a register that was never written holds poison") { CHECK(result_of("mov.b32 %r0, %r1") == 0x7ffb7ffb); }

TEST_CASE("the caller's rounding mode neither matters nor changes") {
  std::fesetround(FE_UPWARD);
  const std::uint64_t sum = result_of("add.rn.f32 %r0, 0f3F800000, 0f00000001");
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(sum == 0x3f800000);
  CHECK(mode == FE_UPWARD);
}

}  // namespace
}  // namespace fxfarm::testing::ptx
