#include "ptx/tests/kernels.hpp"

#include <fmt/core.h>

namespace fxfarm::testing::ptx {

std::string TestKernel::text() const {
  // The packed integer forms need PTX 8.0.
  return fmt::format(R"(.version 8.0
.target sm_90
.address_size 64
{}
.visible .entry k(.param .u64 data) {} {{
  .reg .pred %p<10>;
  .reg .b16 %h<10>;
  .reg .b32 %r<10>, %t, %b;
  .reg .b64 %d<10>, %data, %own;
  mov.u32 %t, %tid.x;
  mov.u32 %b, %ctaid.x;
  ld.param.u64 %data, [data];
  mad.wide.u32 %own, %t, 4, %data;
  {}
  ret;
}}
)",
                     declarations, attributes, body);
}

Outcome run(const TestKernel& kernel) {
  Outcome outcome;
  const auto begin = reinterpret_cast<std::uintptr_t>(outcome.words.data());
  const Allocation data{begin, begin + sizeof outcome.words};
  const void* const parameters[] = {&begin};
  const auto allocation_at = [&](std::uintptr_t address) {
    return address >= data.begin && address < data.end ? data : Allocation{};
  };
  outcome.traffic =
      Module(kernel.text()).run("k", {kernel.grid, kernel.block, parameters, allocation_at, kernel.backwards});
  return outcome;
}

std::string fault_of(const TestKernel& kernel) {
  try {
    run(kernel);
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "no fault";
}

std::uint64_t result_of(std::string_view instructions) {
  constexpr std::pair<std::string_view, std::string_view> kStores[] = {{"%p0", "@%p0 st.global.u32 [%data], 1;"},
                                                                       {"%h0", "st.global.b16 [%data], %h0;"},
                                                                       {"%r0", "st.global.b32 [%data], %r0;"},
                                                                       {"%d0", "st.global.b64 [%data], %d0;"}};
  std::string_view store;
  for (std::size_t at = 0; at < instructions.size(); ++at)
    for (const auto& [name, its_store] : kStores)
      if (instructions.substr(at).starts_with(name)) store = its_store;
  const Outcome outcome = run({.body = fmt::format("{};\n{}", instructions, store), .block = {1}});
  return std::uint64_t{outcome.words[1]} << 32 | outcome.words[0];
}

}  // namespace fxfarm::testing::ptx
