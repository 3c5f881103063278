#include "frontend/regions.hpp"

#include <algorithm>

#include "frontend/aliasing.hpp"
#include "frontend/interpreter.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Tensors tensors_in(const ArgList& args) {
  Tensors tensors;
  for (const Arg& arg : args) tensors.push_back(Tensor::of(arg));
  return tensors;
}

/// The arguments after those that name the regions.
ArgList operands_of(const ir::Node& call, const ArgList& args, std::size_t regions) {
  decline_if(call.regions.size() != regions || args.size() < regions, "it has another number of nested graphs");
  return {args.begin() + static_cast<std::ptrdiff_t>(regions), args.end()};
}

Tensors checkpoint(const ir::Node& call, const ArgList& args, ir::Phase phase) {
  for (const auto& [name, value] : call.keywords) {
    if (name != "use_reentrant" && name != "preserve_rng_state") decline("there is no rule for the keyword " + name);
  }
  std::vector<ir::Node>& nodes = tracing().nodes;
  const auto first = std::ssize(nodes);
  const ArgList outputs = interpret(call.regions.at(0), operands_of(call, args, 1), phase);
  for (auto node = nodes.begin() + first; node != nodes.end(); ++node) {
    node->origin.checkpoint = ir::Checkpoint::recompute;
    // What an earlier region hands over is saved. Otherwise the two would be recomputed as one.
    for (const ir::ValueId id : ir::operands_of(*node)) {
      const int producer = tracing().values[id].producer;
      if (producer < 0 || producer >= first) continue;
      ir::Checkpoint& earlier = nodes[producer].origin.checkpoint;
      if (earlier == ir::Checkpoint::recompute) earlier = ir::Checkpoint::save;
    }
  }
  return tensors_in(outputs);
}

/// `torch.export` wraps a block under `no_grad` or `autocast`. The arguments of the mode come before the region.
Tensors run_in_mode(const ir::Node& call, const ArgList& args, std::size_t mode_arguments, ir::Phase phase) {
  decline_if(call.regions.size() != 1 || !call.keywords.empty() || args.size() <= mode_arguments,
             "its arguments are unusual");
  return tensors_in(
      interpret(call.regions[0], {args.begin() + static_cast<std::ptrdiff_t>(mode_arguments) + 1, args.end()}, phase));
}

Tensors with_grad_mode(const ir::Node& call, const ArgList& args, ir::Phase phase) {
  bool enabled = false;
  decline_if(!read(args.at(0), enabled), "the mode is no constant");
  const Override grad_mode(tracing().grad_enabled, enabled);
  return run_in_mode(call, args, 1, phase);
}

Tensors with_autocast(const ir::Node& call, const ArgList& args, ir::Phase phase) {
  const ArgList mode{args.at(0), args.at(1), args.at(2), args.at(3)};
  rules().call("torch.amp.autocast_mode._enter_autocast", mode, {});
  const Tensors results = run_in_mode(call, args, mode.size(), phase);
  rules().call("torch.amp.autocast_mode._exit_autocast", ArgList(1), {});
  return results;
}

void check_plain_function(const ir::Node& call) {
  for (const auto& [name, value] : call.keywords) {
    const bool is_empty_list = items_of(value) && items_of(value)->empty();
    if (name != "saved_for_backward_idx" && !is_empty_list) decline("there is no rule for the keyword " + name);
  }
}

/// Runs a custom function's backward graph, whose types were recorded for gradients with the layouts of its inputs.
Tensors custom_gradients(const ir::Graph& backward, const Tensors& gradients, const ArgList& saved) {
  ArgList arguments;
  for (Tensor gradient : gradients) {
    const Type& type = backward.type(backward.inputs.at(arguments.size()));
    decline_if(!type.is_tensor() || !ir::is_dense(type), "a gradient was recorded with gaps");
    if (!gradient) gradient = full(type.sizes, 0, type.dtype);
    decline_if(!equal(gradient.sizes(), type.sizes), "a gradient was recorded with another shape");
    arguments.push_back(emit("aten.clone.default", {gradient, Arg()},
                             {.dtype = gradient.dtype(), .sizes = type.sizes, .strides = type.strides}));
  }
  for (const Arg& value : saved) {
    arguments.push_back(value.is_value() ? Arg(as_saved_at(*tracing().tape.replayed_moment(), Tensor::of(value)))
                                         : value);
  }
  const NoGrad no_grad;
  return tensors_in(interpret(backward, arguments, ir::Phase::backward));
}

/// A result's history is the function's alone: not what its forward graph recorded, nor that of a tensor that it views.
void cut_history(Tensor result, bool is_in_new_memory) {
  result->edge = no_edge;
  const Tensor object = result->object;
  if (!object->view) return;
  const Tensor root = root_of(result);
  object->read_only = root->read_only = "memory of which a custom function has returned a view";
  object->view =
      is_in_new_memory ? nullptr : std::make_unique<View>(View{.parent = root, .root = root, .seen = root->newest});
}

Tensors custom_function(const ir::Node& call, const ArgList& args, ir::Phase phase) {
  check_plain_function(call);
  const ArgList operands = operands_of(call, args, 2);
  const auto first_new = std::ssize(tracing().values);
  ArgList outputs;
  {
    const NoGrad no_grad;
    outputs = interpret(call.regions[0], operands, phase);
  }
  decline_if(outputs.size() < call.results.size(), "the forward graph has too few outputs");
  const auto results_end = outputs.begin() + std::ssize(call.results);
  const Tensors results = tensors_in({outputs.begin(), results_end});
  for (const Tensor result : results) {
    decline_if(!result || result->object->id < first_new, "a result is no tensor, or is an input");
    decline_if(std::ranges::count(results, result) > 1, "it returns a tensor twice");
    cut_history(result, root_of(result)->id >= first_new);
  }
  tracing().tape.enter(call);
  derive_all(results, tensors_in(operands),
             [&call, saved = ArgList(results_end, outputs.end())](const Tensors& gradients, const Wanted&) {
               return custom_gradients(call.regions[1], gradients, saved);
             });
  return results;
}

}  // namespace

Tensors call_with_regions(const ir::Node& call, const ArgList& args, ir::Phase phase) {
  if (call.op == "higher_order.tag_activation_checkpoint") return checkpoint(call, args, phase);
  if (call.op == "higher_order.autograd_function_apply") return custom_function(call, args, phase);
  if (call.op == "higher_order.wrap_with_set_grad_enabled") return with_grad_mode(call, args, phase);
  if (call.op == "higher_order.wrap_with_autocast") return with_autocast(call, args, phase);
  decline("there is no rule for it");
}

}  // namespace fxfarm::frontend
