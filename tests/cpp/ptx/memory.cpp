#include "ptx/memory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace fxfarm::testing::ptx {
namespace {

constexpr std::uint64_t kSectorSize = 32;

template <class... Arguments>
[[noreturn, gnu::noinline]] void fail(fmt::format_string<Arguments...> format, Arguments... arguments) {
  throw Fault(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

bool holds(Allocation allocation, std::uint64_t address, std::size_t size) {
  return address >= allocation.begin && address < allocation.end && size <= allocation.end - address;
}

void poison(std::vector<std::byte>& bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof kPoison) std::memcpy(&bytes[at], &kPoison, sizeof kPoison);
}

const char* name_of(Space space) {
  return std::array{"global", "shared", "local", "constant", "parameter"}[static_cast<int>(space)];
}

}  // namespace

Memory::Memory(const Program& program, const Kernel& kernel, const Launch& launch)
    : program_(program),
      launch_(launch),
      places_(program.variables.size()),
      clock_(launch.block.x * launch.block.y * launch.block.z) {
  const std::size_t threads = launch.block.x * launch.block.y * launch.block.z;
  for (std::size_t index = 0; index < places_.size(); ++index) {
    const Variable& variable = program.variables[index];
    if (variable.space == Space::Constant) places_[index].bytes = variable.contents;
    if (variable.space == Space::Global) allocations_.push_back({variable.address, variable.address + variable.size});
  }
  for (const int index : kernel.variables) {
    const Variable& variable = program.variables[index];
    if (!variable.per_thread && variable.space != Space::Shared) continue;
    Place& place = places_[index];
    if (variable.per_thread) place.stride = variable.size;
    if (variable.space == Space::Shared) place.history = SharedHistory(variable.size);
    if (variable.space == Space::Local) locals_.push_back(index);
    const std::size_t size = variable.per_thread ? threads * variable.size : variable.size;
    place.storage.resize((size / sizeof kPoison + 1) * sizeof kPoison);
    poison(place.storage);
    place.bytes = place.storage.data();
  }
  for (std::size_t index = 0; index < launch.parameters.size(); ++index) {
    const int variable = kernel.entry->parameters[index];
    const auto* const value = static_cast<const std::byte*>(launch.parameters[index]);
    places_[variable].storage.assign(value, value + program.variables[variable].size);
    places_[variable].bytes = places_[variable].storage.data();
  }
}

void Memory::start_block() {
  clock_.start_block();
  for (const int local : locals_) poison(places_[local].storage);
}

void Memory::select_allocation(std::uint64_t address, std::size_t size) {
  for (const Allocation& known : allocations_) {
    if (!holds(known, address, size)) continue;
    last_allocation_ = known;
    return;
  }
  const Allocation found = launch_.allocation_at ? launch_.allocation_at(address) : Allocation{};
  if (!holds(found, address, size)) fail("an access of {} bytes at {:#x} is outside every allocation", size, address);
  last_allocation_ = allocations_.emplace_back(found);
}

inline std::byte* Memory::locate_global(std::uint64_t address, std::size_t size, Access access) {
  if (!holds(last_allocation_, address, size)) select_allocation(address, size);
  if ((address & (size - 1)) != 0) fail("an access of {} bytes at {:#x} is misaligned", size, address);
  if (access == Access::NonCoherentLoad) global_history_.record_non_coherent_load(address, size);
  if (access == Access::Atomic) global_history_.record_atomic(address, size);
  return reinterpret_cast<std::byte*>(address);
}

inline std::byte* Memory::locate_in_variable(Address address, std::size_t size, Access access, std::uint32_t thread) {
  const std::uint64_t index = variable_at(address.value);
  if (index >= places_.size() || places_[index].bytes == nullptr)
    fail("{:#x} is outside every {} variable", address.value, name_of(address.space));
  Place& place = places_[index];
  const Variable& variable = program_.variables[index];
  const char* const name = variable.name.c_str();
  // The address of a subroutine's parameter is a local one.
  if (address.space != variable.space && !(address.space == Space::Local && variable.per_thread))
    fail("`{}` is not in the {} space", name, name_of(address.space));

  const std::uint64_t offset = address.value - variable.address;
  if (!holds({0, variable.size}, offset, size))
    fail("an access of {} bytes at offset {} is outside `{}`", size, static_cast<std::int64_t>(offset), name);
  if ((offset & (size - 1)) != 0 || variable.alignment < size)
    fail("an access of {} bytes at offset {} of `{}`, aligned to {}, is misaligned", size, offset, name,
         variable.alignment);

  if (variable.space == Space::Shared) {
    place.history.record(clock_, thread, access, offset, size);
  } else if (access == Access::Atomic || (access == Access::Store && !variable.per_thread)) {
    fail("`{}` cannot be written this way", name);
  }
  return place.bytes + thread * place.stride + offset;
}

void Memory::count_traffic(std::span<std::uint64_t> addresses, std::size_t size) {
  if (!std::is_sorted(addresses.begin(), addresses.end())) std::sort(addresses.begin(), addresses.end());
  // Aligned accesses of one size are the same or disjoint, and each lies in one sector.
  std::int64_t distinct = 1, sectors = 1;
  for (std::size_t index = 1; index < addresses.size(); ++index) {
    distinct += addresses[index] != addresses[index - 1];
    sectors += addresses[index] / kSectorSize != addresses[index - 1] / kSectorSize;
  }
  traffic_.requests += 1;
  traffic_.bytes += distinct * size;
  traffic_.sectors += sectors;
}

template <class Visit>
void Memory::for_each_location(const Request& request, Access access, Visit visit) {
  Lanes global_addresses;
  std::size_t global_count = 0;
  std::uint32_t thread = 0;
  try {
    for (Mask rest = request.mask; rest != 0; rest &= rest - 1) {
      const int lane = std::countr_zero(rest);
      thread = request.warp.first_thread + lane;
      const Address address = request.address(lane);
      const bool is_global = address.space == Space::Global;
      if (is_global) global_addresses[global_count++] = address.value;
      visit(lane, is_global,
            is_global ? locate_global(address.value, request.size, access)
                      : locate_in_variable(address, request.size, access, thread));
    }
  } catch (const Fault& fault) {
    fail("{}, in thread {}", fault.what(), thread);
  }
  if (global_count != 0 && access != Access::Atomic)
    count_traffic({global_addresses.data(), global_count}, request.size);
}

Pointers Memory::locate(const Request& request, Access access) {
  Pointers pointers;
  const auto keep = [&](int lane, bool, std::byte* pointer) { pointers[lane] = pointer; };
  if (request.instruction.space == Space::Parameter) {
    // Every warp begins by loading parameters, and one lane's checks then do for all.
    const int first = std::countr_zero(request.mask);
    const Lanes& bases = request.warp[request.instruction.inputs[0]];
    if (std::all_of(bases.begin(), bases.end(), [&](std::uint64_t base) { return base == bases[first]; })) {
      for_each_location({request.instruction, request.warp, Mask{1} << first, request.size}, access, keep);
      const std::size_t stride = places_[variable_at(request.address(first).value)].stride;
      for (int lane = first + 1; lane < kWarpSize; ++lane) pointers[lane] = pointers[lane - 1] + stride;
      return pointers;
    }
  }
  for_each_location(request, access, keep);
  return pointers;
}

void Memory::store(const Request& request, const StoredValues& values) {
  for_each_location(request, Access::Store, [&](int lane, bool is_global, std::byte* pointer) {
    if (is_global)
      global_history_.record_store(clock_, request.warp.first_thread + lane, reinterpret_cast<std::uintptr_t>(pointer),
                                   request.size, values[lane].data());
    std::memcpy(pointer, values[lane].data(), request.size);
  });
}

std::span<std::byte> Memory::bytes_of(int variable, std::uint32_t thread) {
  const Place& place = places_[variable];
  return {place.bytes + thread * place.stride, place.stride};
}

std::string Memory::string_at(std::uint64_t generic_address, std::uint32_t thread) {
  std::string text;
  for (Address address = Address::of_generic(generic_address);; ++address.value) {
    const std::byte byte = address.space == Space::Global ? *locate_global(address.value, 1, Access::Load)
                                                          : *locate_in_variable(address, 1, Access::Load, thread);
    if (byte == std::byte{0}) return text;
    text.push_back(static_cast<char>(byte));
  }
}

}  // namespace fxfarm::testing::ptx
