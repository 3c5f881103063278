// Makes views and writes functional. A write gives the object that owns the memory a new value, and its other views
// are taken again when they are next read.
#pragma once

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

/// Declares that `result`, just emitted, is a view of `source`. `view` needs only its functions, and `tie` if detached.
Tensor as_view(Tensor result, Tensor source, View view);

/// The Python tensor that `x` is or was the contents of.
Tensor object_of(Tensor x);
/// The object that owns the memory of `x`.
Tensor root_of(Tensor x);
/// The loosest tie among the views between `x` and its root.
Tie tie_of(Tensor x);
/// What the object of `x` holds now.
Tensor current(Tensor x);

/// Writes to the object of `target`, which it returns. `contents` must have its shape, and be a tensor that
/// the user's program cannot reach.
Tensor overwrite(Tensor target, Tensor contents, bool bump_version = true);

/// What eager's backward pass finds in `x`, if the call of that moment has saved it: a later write shows. Declines
/// where eager may notice the write, and raise.
Tensor as_saved_at(Moment moment, Tensor x);

}  // namespace fxfarm::frontend
