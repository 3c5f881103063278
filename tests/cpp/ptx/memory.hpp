// The address spaces of one launch. Every access is checked here.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "ptx/program.hpp"
#include "ptx/races.hpp"

namespace fxfarm::testing::ptx {

constexpr int kWidestAccess = 16;
using Pointers = std::array<std::byte*, kWarpSize>;
using StoredValues = std::array<std::array<std::byte, kWidestAccess>, kWarpSize>;

struct Address {
  Space space;
  std::uint64_t value;

  /// One that is in no space counts as global, where it then faults.
  static Address of_generic(std::uint64_t generic) {
    const auto space = static_cast<Space>(generic >> kSpaceShift);
    return space < Space::Generic ? Address{space, generic - generic_base(space)} : Address{Space::Global, generic};
  }
};

/// A warp's access of `size` bytes a lane.
struct Request {
  const Instruction& instruction;
  const Warp& warp;
  Mask mask;
  std::size_t size;

  Address address(int lane) const {
    const std::uint64_t value = warp[instruction.inputs[0]][lane] + instruction.offset;
    return instruction.space == Space::Generic ? Address::of_generic(value) : Address{instruction.space, value};
  }
};

class Memory {
 public:
  Memory(const Program& program, const Kernel& kernel, const Launch& launch);

  void start_block();
  void pass_barrier() { clock_.pass_barrier(); }

  /// Where each lane's bytes lie on the host, for a load or an atomic.
  Pointers locate(const Request& request, Access access);
  void store(const Request& request, const StoredValues& values);

  /// A thread's own copy of a local or of a call's parameter.
  std::span<std::byte> bytes_of(int variable, std::uint32_t thread);
  std::string string_at(std::uint64_t generic_address, std::uint32_t thread);

  const Traffic& traffic() const { return traffic_; }

 private:
  struct Place {
    /// Null if the kernel never names the variable.
    std::byte* bytes = nullptr;
    /// Between the copies of two threads.
    std::size_t stride = 0;
    std::vector<std::byte> storage;
    SharedHistory history;
  };

  template <class Visit>
  void for_each_location(const Request& request, Access access, Visit visit);
  std::byte* locate_global(std::uint64_t address, std::size_t size, Access access);
  std::byte* locate_in_variable(Address address, std::size_t size, Access access, std::uint32_t thread);
  void select_allocation(std::uint64_t address, std::size_t size);
  void count_traffic(std::span<std::uint64_t> addresses, std::size_t size);

  const Program& program_;
  const Launch& launch_;
  /// By the index of the variable.
  std::vector<Place> places_;
  std::vector<int> locals_;
  std::vector<Allocation> allocations_;
  Allocation last_allocation_;
  Clock clock_;
  GlobalHistory global_history_;
  Traffic traffic_;
};

}  // namespace fxfarm::testing::ptx
