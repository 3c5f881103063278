#include "frontend/trace.hpp"

#include <algorithm>
#include <array>

#include "frontend/interpreter.hpp"
#include "frontend/layout.hpp"
#include "frontend/results.hpp"
#include "frontend/tracing.hpp"

namespace fxfarm::frontend {
namespace {

/// These change how ATen runs an op, but not which ops a call consists of.
constexpr std::array harmless_settings{"autocast_cache",
                                       "deterministic_warn_only",
                                       "fill_uninitialized_memory",
                                       "inference_mode",
                                       "mkldnn",
                                       "mkldnn_conv_precision",
                                       "mkldnn_matmul_precision",
                                       ir::byte_instructions,
                                       ir::bfloat16_instructions,
                                       ir::float32_instructions};
/// On a GPU these choose the kernel of each attention, which the client names.
constexpr std::array gpu_settings{"cuda_attention", "cuda_capability", "cudnn", "math_attention"};

void check_state(const ir::Graph& graph, const ir::CallState& state) {
  decline_if(state.device != ir::Device::cpu && state.autocast, "the CPU's autocast surrounds a graph on a GPU");
  decline_if(state.inputs.size() != graph.inputs.size(), "the call's state does not describe each input");
  for (const auto& [name, value] : state.settings) {
    const bool is_the_gpus = state.device != ir::Device::cpu && std::ranges::count(gpu_settings, name) > 0;
    if (!is_the_gpus && name != clamp_ties_setting && std::ranges::count(harmless_settings, name) == 0)
      decline("there is no rule for the setting " + name + "=" + value);
  }
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    for (const std::string& trait : state.inputs[i].traits) {
      if (trait != "inference") decline("there is no rule for an input with the trait \"" + trait + "\"");
    }
    const Type& type = graph.type(graph.inputs[i]);
    decline_if(type.exotic || type.kind == ir::TypeKind::object, "an input is no plain tensor or number");
    decline_if(type.on_host && state.inputs[i].requires_grad, "an input on the CPU needs a gradient");
    const auto partner = static_cast<std::size_t>(state.inputs[i].shares_storage_with.value_or(0));
    decline_if(partner > i, "an input shares memory with one that does not come before it");
  }
}

/// Gives None for an input that is a number: nodes use its symbol.
Tensors add_inputs(const ir::Graph& source, ir::Graph& joint) {
  Tensors inputs;
  for (const ir::ValueId id : source.inputs) {
    const Tensor input = tracing().add_value(source.type(id));
    if (tracing().state.inputs[inputs.size()].requires_grad) input->edge = tracing().tape.new_edge();
    joint.inputs.push_back(input->id);
    inputs.push_back(input.type().is_tensor() ? input : Tensor());
  }
  return inputs;
}

void add_backward(const Tensors& inputs, Results& results, ir::Graph& joint) {
  decline_if(!tracing().state.grad_enabled, "the graph turns gradients on for its outputs");
  tracing().recorded = nullptr;
  for (Value& value : tracing().values) value.read_only = "a tensor of the forward pass";
  Tensors tangents;
  for (const Tensor output : results.differentiated) {
    tangents.push_back(tracing().add_value(like(output, output.dtype(), suggested_format(output))));
    joint.inputs.push_back(tangents.back()->id);
  }
  Tape::Gradients gradients = tracing().tape.backward(results.differentiated, tangents, inputs);
  for (const Tensor gradient : gradients.values) joint.outputs.push_back(gradient);
  results.convention.gradient_parts = std::move(gradients.parts);
}

ir::Program trace_or_throw(const ir::Program& program, const ir::CallState& state) {
  check_state(program.graph, state);
  Tracing trace(program, state);
  ir::Graph joint;
  const Tensors inputs = add_inputs(program.graph, joint);
  Results results = describe_results(inputs, interpret(program.graph, list_of(inputs), ir::Phase::forward));
  decline_if(!trace.outer_autocast.empty(), "an autocast region ends outside the graph");
  joint.outputs = results.forward;
  if (results.convention.needs_autograd) add_backward(inputs, results, joint);

  joint.nodes = std::move(trace.nodes);
  for (Value& value : trace.values) joint.types.push_back(std::move(value.type));
  return {.level = ir::Level::joint,
          .symbols = program.symbols,
          .guards = trace.sizes.guards(),
          .convention = std::move(results.convention),
          .graph = std::move(joint)};
}

}  // namespace

std::variant<ir::Program, Declined> trace(const ir::Program& program, const ir::CallState& state) {
  try {
    return trace_or_throw(program, state);
  } catch (const ir::Error& error) {
    return Declined{error.what()};
  }
}

}  // namespace fxfarm::frontend
