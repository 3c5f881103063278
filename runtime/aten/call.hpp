// A `call` step: any op that PyTorch's dispatcher knows, called boxed.
#pragma once

#include <memory>

#include "runtime/aten/frame.hpp"

namespace fxfarm::runtime {

class Call {
 public:
  /// Finds the op, and converts the arguments that are the same on every call. The step must outlive this.
  /// Throws if this process has no such op, or the arguments do not fit its schema.
  Call(const ir::Step& step, const ir::Plan& plan, const Device& device);
  Call(Call&&) noexcept;
  ~Call();

  void run(Frame& frame) const;

 private:
  struct Prepared;
  std::unique_ptr<const Prepared> prepared_;
};

}  // namespace fxfarm::runtime
