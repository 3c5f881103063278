// Builds one kernel function: memory, control flow and threads. LLVM stays behind this header.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ir/arg.hpp"
#include "ir/extensions.hpp"
#include "ir/loops/kernel_abi.hpp"
#include "ir/target.hpp"
#include "kernels/codegen/value.hpp"

namespace fxfarm::kernels::codegen {

/// What is fetched for use `once` pushes little else out of the caches.
enum class Cache { once = 0, second_level = 2, first_level = 3 };

class Builder {
 public:
  /// Starts `symbol`, an `ir::KernelFunction`.
  Builder(ir::Target target, const std::string& symbol);
  virtual ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Ends the function and compiles it.
  ir::Bytes object();

  ir::Target target() const { return target_; }
  const ir::TargetInfo& can() const { return ir::info(target_); }
  /// The elements of `dtype` in one vector register.
  int lanes(DType dtype) const { return can().lanes(dtype); }

  // The kernel's arguments. They may be asked for anywhere but in a subroutine.
  Value buffer(int index, DType dtype);
  /// An int64. `reinterpret` it if it holds a double.
  Value scalar(int index);
  Value threads();
  /// A constant false where no processor of the target has it.
  Value has(ir::Extension extension);
  /// `KernelContext::scratch` of the thread that runs this code.
  Value scratch(int area, DType dtype, const Value& elements);

  /// Gives a literal its type. Any other value must have that dtype, and is broadcast.
  Value constant(const Value& literal, DType dtype = DType::int64, int lanes = 1);
  /// The lanes 0, 1, 2 and so on.
  Value iota(DType dtype, int lanes);
  /// A mask of the first `count` lanes. `count` is an int64 that an int32 can hold; it may be negative or past `lanes`.
  Value first_lanes(const Value& count, int lanes);
  /// Between a pointer and its int64 address.
  Value address(const Value& pointer);
  Value pointer(const Value& address, DType dtype);
  /// A pointer to read-only elements, given as literals.
  Value table(DType dtype, const Values& literals);

  /// Consecutive elements. Lanes where `mask` is false are not touched, and load as zero. A vector of pointers gathers
  /// or scatters. Masked vectors are quick on x86-64-v4, and on v3 for 4 and 8 byte elements; elsewhere they go by
  /// lane.
  Value load(const Value& pointer, int lanes = 1, const Value& mask = {});
  void store(const Value& pointer, const Value& value, const Value& mask = {});
  /// Adds to a number that other threads add to as well, and returns what it held. It orders no other access.
  virtual Value add_atomically(const Value& pointer, const Value& scalar);
  /// Any address will do.
  void prefetch(const Value& pointer, Cache level = Cache::first_level);
  /// A pointer to a 64-byte aligned array in the frame of the current function.
  Value stack(DType dtype, std::int64_t elements);
  /// An array of int64 on the stack that holds `values`.
  Value words(const Values& values);

  using Step = std::function<Values(const Value& index, const Values& carried)>;
  /// `for (index = begin; index < end; index += step)`, on int64 with a positive step. Each turn gets what the turn
  /// before returned, the first gets `carried`, and the result is the last. The body is emitted once, or never.
  Values loop(const Value& begin, const Value& end, const Value& step, const Values& carried, const Step& body);
  void loop(const Value& begin, const Value& end, const Value& step, const std::function<void(const Value&)>& body);
  /// Runs `body` on the carried values for as long as `condition` holds of them.
  Values repeat(const Values& carried, const std::function<Value(const Values&)>& condition,
                const std::function<Values(const Values&)>& body);
  /// The values of the side that ran. With a constant condition, only that side is emitted.
  Values branch(const Value& condition, const std::function<Values()>& then, const std::function<Values()>& otherwise);
  void when(const Value& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  /// `usual`, unless `condition` holds. The code of `instead` is kept out of the way.
  Values unless_rare(const Value& condition, const Values& usual, const std::function<Values()>& instead);

  /// `KernelContext::parallel_for`. The body becomes a function, which may use any value made before it.
  void parallel_for(const Value& count, const Value& grain,
                    const std::function<void(const Value& begin, const Value& end)>& body);
  /// Calls the subroutine `name`, whose `body` is emitted on the first call only and sees nothing but its arguments.
  Values call(const std::string& name, const Values& arguments, const std::function<Values(const Values&)>& body);
  /// A function of one int64 pointer, as an int64 that a routine can `invoke` on any thread until the current function
  /// returns. The body may use any value made before it.
  Value closure(const std::function<void(const Value& arguments)>& body);
  void invoke(const Value& closure, const Value& arguments);
  /// Runs the `ir::KernelFunction` that another object defines, with `arguments` as both its buffers and its scalars.
  /// Its result is ignored.
  void call_routine(const std::string& symbol, const Value& arguments);
  /// Sets a bit of the kernel's result if any lane of `condition` is true, and carries on. Any thread may.
  void fail_if(const Value& condition, ir::KernelFailure failure);

  /// Lets the current subroutine use it. Its callers must have asked `has`.
  void use(ir::Extension extension);
  /// An LLVM intrinsic by its full name. A literal argument is an int32.
  Value intrinsic(const std::string& name, Type result, const Values& arguments);

  struct State;
  State& state() { return *state_; }

 protected:
  /// For another kind of entry, which the caller starts.
  Builder(ir::Target target, std::unique_ptr<State> state);
  /// What `fail_if` does where its condition holds.
  virtual void fail(ir::KernelFailure failure);

 private:
  ir::Target target_;
  std::unique_ptr<State> state_;
};

}  // namespace fxfarm::kernels::codegen
