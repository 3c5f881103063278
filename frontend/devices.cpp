#include "frontend/devices.hpp"

#include <algorithm>

#include "frontend/tracing.hpp"

namespace fxfarm::frontend {
namespace {

/// On a GPU only the other dropout is one fused op, which draws in another way.
bool drops_in_place(const ir::Node& call) {
  if (call.op == "torch.dropout_") return true;
  if (call.op != "torch.nn.functional.dropout") return false;
  const auto keyword = std::ranges::find(call.keywords, "inplace", &ir::Keyword::name);
  return keyword != call.keywords.end() ? keyword->value == Arg(true)
                                        : call.args.size() > 3 && call.args[3] == Arg(true);
}

}  // namespace

bool on_gpu() { return tracing().state.device != ir::Device::cpu; }

void check_devices(const ir::Node& call, const ir::Graph& recorded) {
  if (!on_gpu()) return;
  decline_if(drops_in_place(call), "it is in place on a GPU");
  const auto is_on_gpu = [&](ir::ValueId id) { return recorded.type(id).is_tensor() && !recorded.type(id).on_host; };
  const std::vector<ir::ValueId> operands = ir::operands_of(call);
  if (std::ranges::none_of(operands, is_on_gpu) && std::ranges::none_of(call.results, is_on_gpu)) return;
  // A list op pairs its tensors, which is checked in its results.
  if (call.op.find("._foreach_") != std::string::npos) return;
  const bool stays = std::ranges::none_of(call.results, [&](ir::ValueId id) { return recorded.type(id).on_host; }) &&
                     std::ranges::all_of(operands, [&](ir::ValueId id) {
                       return !recorded.type(id).on_host || recorded.type(id).is_host_scalar();
                     });
  decline_if(!stays, "it moves a tensor between devices");
}

void place(ir::Node& node, std::vector<Type>& results) {
  if (!on_gpu()) return;
  const std::vector<ir::ValueId> operands = ir::operands_of(node);
  const auto is_on_host = [](ir::ValueId id) { return tracing().values[id].type.on_host; };
  const Type* recorded = tracing().recorded;
  const bool on_host = operands.empty() ? recorded != nullptr && recorded->on_host && !tracing().tape.replayed_moment()
                                        : std::ranges::all_of(operands, is_on_host);
  for (Type& type : results) type.on_host = on_host && type.is_tensor();
  for (Arg& arg : node.args) {
    const auto* tagged = arg.get<ir::Tagged>();
    if (tagged != nullptr && tagged->tag == "device") arg = ir::Tagged{"device", {on_host ? "cpu" : "cuda"}};
  }
}

}  // namespace fxfarm::frontend
