// Finds the tensors that are another tensor with a few elements changed.
#pragma once

#include <optional>
#include <vector>

#include "passes/writes/uses.hpp"

namespace fxfarm::passes {

struct Edit {
  enum class Kind : unsigned char {
    assign,  // window = source
    add,     // window += source
    call,    // window = the op of `node`, with the window as its first argument
  };
  Kind kind = Kind::assign;
  /// In the memory of the tensor that results.
  ir::Type window;
  ir::ValueId source = 0;
  const ir::Node* node = nullptr;
};

struct Version {
  /// It has the sizes and dtype of the tensor that results.
  ir::ValueId base = 0;
  std::vector<Edit> edits;
};

/// By node. A write through several views is an edit of the outermost tensor. In a backward graph, adding a gradient
/// that is zero outside of some windows is an edit too, which unlike the sum leaves a -0.0 elsewhere as it is.
std::vector<std::optional<Version>> find_versions(const ir::Graph& graph, const Uses& uses,
                                                  const kernels::Sizes& sizes);

/// The node that fills all of the value's memory with one number, or null.
const ir::Node* uniform_fill_of(const ir::Graph& graph, const Uses& uses, ir::ValueId value);
/// Whether that number is a positive zero.
bool is_zeros(const ir::Graph& graph, const Uses& uses, ir::ValueId value);

}  // namespace fxfarm::passes
