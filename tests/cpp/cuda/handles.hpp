// Objects that the caller knows by an opaque handle.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "cuda/calls.hpp"

namespace fxfarm::testing::cuda {

using Handle = std::uintptr_t;

/// No handle is given twice, so a stale one, or one of another kind, is always noticed.
inline Handle new_handle() {
  // Like a real one, it is aligned and does not survive being cut to 32 bits.
  static Handle last = Handle{1} << 40;
  return last += 64;
}

template <class T>
struct Handles {
  std::map<Handle, std::shared_ptr<T>> objects;

  Handle add(std::shared_ptr<T> object) { return objects.emplace(new_handle(), std::move(object)).first->first; }

  const std::shared_ptr<T>& at(Handle handle) const {
    const auto found = objects.find(handle);
    require(found != objects.end(), Status::invalid_handle);
    return found->second;
  }

  void remove(Handle handle) { require(objects.erase(handle) == 1, Status::invalid_handle); }
};

template <class T>
Handles<T>& handles() {
  return lasting<Handles<T>>();
}

}  // namespace fxfarm::testing::cuda
