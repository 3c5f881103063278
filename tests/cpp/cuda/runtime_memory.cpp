// The runtime's calls that allocate, copy and fill memory.
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>

#include "cuda/activity.hpp"
#include "cuda/memory.hpp"
#include "cuda/streams.hpp"

using namespace fxfarm::testing::cuda;

namespace {

using Address = std::uintptr_t;

enum class CopyKind : int { host_to_host, host_to_device, device_to_host, device_to_device, inferred };
enum class MemoryType : int { unregistered, host, device };

/// `cudaPointerAttributes`, without the reserved fields at its end.
struct PointerAttributes {
  MemoryType type;
  int device;
  Address device_pointer, host_pointer;
};

struct Pinned {
  std::map<Address, std::size_t> sizes;

  bool holds(Address address) const {
    const auto after = sizes.upper_bound(address);
    return after != sizes.begin() && address - std::prev(after)->first < std::prev(after)->second;
  }
};

Pinned& pinned() { return lasting<Pinned>(); }

/// A graph can outlive the memory that it works on.
Work faulting(Context& context, Work work) {
  return [&context, work = std::move(work)] {
    try {
      work();
    } catch (const Refusal&) {
      context.fail(Status::illegal_address, "a graph has copied or filled memory that was freed");
    }
  };
}

void copy(Address to, Address from, std::size_t size, CopyKind kind, Stream& stream) {
  if (size == 0) return;
  const bool to_device = device_at(to).has_value(), from_device = device_at(from).has_value();
  const auto actual = static_cast<CopyKind>((from_device ? 2 : 0) + (to_device ? 1 : 0));
  require(kind == CopyKind::inferred || kind == actual, Status::invalid_value);
  reachable(to, size);
  reachable(from, size);
  enqueue(stream, faulting(*stream.context, [=] {
            std::memmove(reachable(to, size), reachable(from, size), size);
            if (actual == CopyKind::host_to_device) ++activity().counts.copies_to_device;
            if (actual == CopyKind::device_to_host) ++activity().counts.copies_to_host;
          }));
}

void fill(Address to, int byte, std::size_t size, Stream& stream) {
  if (size == 0) return;
  require(device_at(to).has_value(), Status::invalid_value);
  reachable(to, size);
  enqueue(stream, faulting(*stream.context, [=] { std::memset(reachable(to, size), byte, size); }));
}

}  // namespace

extern "C" {

Status cudaMalloc(Address* address, std::size_t size) {
  return runtime_call([&] {
    const Context& context = runtime_context();
    context.require_usable();
    refuse_if_unsafe_for_capture();
    require(address != nullptr, Status::invalid_value);
    *address = allocate(context.device, size);
  });
}

/// It reports no fault. PyTorch frees in destructors, where an error would end the process and its other tests.
Status cudaFree(Address address) {
  return runtime_call([&] {
    runtime_context();
    refuse_if_unsafe_for_capture();
    release(address);
  });
}

Status cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  return runtime_call([&] {
    give(available, device_capacity - allocated_bytes(runtime_context().device));
    give(total, device_capacity);
  });
}

Status cudaHostAlloc(void** address, std::size_t size, unsigned /*flags*/) {
  return runtime_call([&] {
    constexpr std::size_t alignment = 4096;
    runtime_context();
    refuse_if_unsafe_for_capture();
    require(address != nullptr, Status::invalid_value);
    require(posix_memalign(address, alignment, size) == 0, Status::out_of_memory);
    pinned().sizes[reinterpret_cast<Address>(*address)] = size;
  });
}

Status cudaFreeHost(void* address) {
  return runtime_call([&] {
    require(address == nullptr || pinned().sizes.erase(reinterpret_cast<Address>(address)) == 1, Status::invalid_value);
    std::free(address);
  });
}

Status cudaHostRegister(Address address, std::size_t size, unsigned /*flags*/) {
  return runtime_call([&] { require(pinned().sizes.emplace(address, size).second, Status::invalid_value); });
}

Status cudaHostUnregister(Address address) {
  return runtime_call([&] { require(pinned().sizes.erase(address) == 1, Status::invalid_value); });
}

Status cudaPointerGetAttributes(PointerAttributes* attributes, Address address) {
  return runtime_call([&] {
    constexpr int no_device = -2;
    if (const auto device = device_at(address)) {
      give(attributes, PointerAttributes{MemoryType::device, *device, address, 0});
    } else if (pinned().holds(address)) {
      give(attributes, PointerAttributes{MemoryType::host, 0, address, address});
    } else {
      give(attributes, PointerAttributes{MemoryType::unregistered, no_device, 0, address});
    }
  });
}

Status cudaMemcpyAsync(Address to, Address from, std::size_t size, CopyKind kind, Handle stream) {
  return runtime_call([&] { copy(to, from, size, kind, stream_of(stream, runtime_context())); });
}

Status cudaMemcpyPeerAsync(Address to, int /*to_device*/, Address from, int /*from_device*/, std::size_t size,
                           Handle stream) {
  return cudaMemcpyAsync(to, from, size, CopyKind::device_to_device, stream);
}

Status cudaMemcpy(Address to, Address from, std::size_t size, CopyKind kind) {
  return runtime_call([&] {
    Stream& legacy = stream_of(0, runtime_context());
    query(legacy);
    ++activity().counts.synchronizations;
    copy(to, from, size, kind, legacy);
  });
}

Status cudaMemsetAsync(Address to, int byte, std::size_t size, Handle stream) {
  return runtime_call([&] { fill(to, byte, size, stream_of(stream, runtime_context())); });
}

Status cudaMemset(Address to, int byte, std::size_t size) { return cudaMemsetAsync(to, byte, size, 0); }
}
