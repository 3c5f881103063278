// Autograd's nodes, which PyTorch 2.11 declares in another header and holds by another kind of pointer.
#pragma once

#include "runtime/aten/release.hpp"

#if FXFARM_TORCH_2_11
#include <torch/csrc/autograd/function.h>
#else
#include <torch/csrc/autograd/node.h>
#endif

namespace fxfarm::runtime {

#if FXFARM_TORCH_2_11

template <class Node>
using NodePointer = std::shared_ptr<Node>;

/// With PyTorch's deleter, a long history is freed without recursion.
template <class Node, class... Arguments>
NodePointer<Node> make_node(Arguments&&... arguments) {
  return {new Node(std::forward<Arguments>(arguments)...), torch::autograd::deleteNode};
}

#else

template <class Node>
using NodePointer = c10::intrusive_ptr<Node>;

template <class Node, class... Arguments>
NodePointer<Node> make_node(Arguments&&... arguments) {
  return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
}

#endif

}  // namespace fxfarm::runtime
