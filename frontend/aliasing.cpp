#include "frontend/aliasing.hpp"

#include <algorithm>
#include <span>

#include "frontend/ops.hpp"

namespace fxfarm::frontend {
namespace {

void become(Tensor object, Tensor contents) {
  contents->object = object;
  object->newest = contents;
  contents->earlier_writes = root_of(object)->writes.size();
}

/// The contents with the layout of the root, so that its views can be taken again. A root with gaps loses them.
Tensor laid_out_like(Tensor root, Tensor contents) {
  const Type wanted = like(root, root.dtype());
  return ir::same_layout(contents.type(), wanted) && contents.type().offset == 0 ? contents
                                                                                 : copy(root->newest, contents);
}

bool repeats_elements(Tensor x) {
  for (int d = 0; d < x.rank(); ++d) {
    if (x.stride(d) == 0 && !at_most(x.size(d), 1)) return true;
  }
  return false;
}

}  // namespace

Tensor as_view(Tensor result, Tensor source, View view) {
  view.parent = source->object;
  view.root = root_of(source);
  view.seen = view.root->newest;
  result->earlier_writes = view.root->writes.size();
  if (view.tie == Tie::tracked && !tracing().grad_enabled) {
    view.tie = Tie::untracked;
    // As in eager, it says that it requires a gradient, and passes none on.
    if (source.requires_grad()) result->edge = tracing().tape.new_edge();
  }
  result->view = std::make_unique<View>(std::move(view));
  return result;
}

Tensor object_of(Tensor x) {
  Tensor object = x->object;
  while (object->successor) object = object->successor;
  return object;
}

Tensor root_of(Tensor x) { return x->object->view ? x->object->view->root : x->object; }

Tie tie_of(Tensor x) {
  Tie tie = Tie::tracked;
  for (Tensor at = x->object; at->view; at = at->view->parent) tie = std::max(tie, at->view->tie);
  return tie;
}

Tensor current(Tensor x) {
  Tensors stale;
  for (Tensor at = x->object; at->view && at->view->seen != at->view->root->newest; at = at->view->parent) {
    stale.push_back(at);
  }
  std::for_each(stale.rbegin(), stale.rend(), [](Tensor object) {
    View& view = *object->view;
    const Override grad_mode(tracing().grad_enabled, view.tie == Tie::tracked);
    const View* above = view.parent->view.get();
    view.retaken = view.replay(above != nullptr && above->retaken ? above->retaken : view.parent->newest);
    // Eager takes a view again from the root, so its gradient passes no hook of a view in between.
    const Tensor contents = view.retaken.requires_grad() ? alias(view.retaken) : view.retaken;
    // It does so only once it sees a new version.
    const std::span unseen = std::span(view.root->writes).subspan(object->newest->earlier_writes);
    if (std::ranges::none_of(unseen, &Write::bumps_version)) contents->edge = object->newest->edge;
    become(object, contents);
    view.seen = view.root->newest;
  });
  return x->object->newest;
}

Tensor overwrite(Tensor target, Tensor contents, bool bump_version) {
  const Tensor root = root_of(target);
  if (root->read_only) decline(std::string("it writes to ") + root->read_only);
  decline_if(repeats_elements(root), "it writes to an expanded input");
  decline_if(!equal(contents.sizes(), target.sizes()), "the result does not fit the tensor that it is written to");
  const Tie tie = tie_of(target);
  const bool recorded = tracing().grad_enabled && tie == Tie::tracked;
  decline_if(tracing().grad_enabled && !recorded && contents.requires_grad(),
             "it gives a history to a view that has none");
  decline_if(recorded && target.requires_grad() && !contents.requires_grad(), "it ends the history of a tensor");
  const Tensor result = contents;
  {
    const Override grad_mode(tracing().grad_enabled, recorded);
    contents = to(contents, target.dtype());
    for (Tensor at = target->object; at->view; at = at->view->parent) {
      decline_if(!at->view->put_back, "it writes to a view whose elements may overlap");
      contents = at->view->put_back(current(at->view->parent), contents);
    }
    contents = laid_out_like(root, contents);
  }
  if (!recorded) contents->edge = root->newest->edge;
  root->writes.push_back({tracing().tape.moment(), bump_version && tie != Tie::unversioned});
  become(root, contents);
  result->written_to = target->object;
  result->earlier_writes = root->writes.size();
  return target;
}

Tensor as_saved_at(Moment moment, Tensor x) {
  const Tensor home = x->written_to ? x->written_to : x->object;
  const std::span writes = root_of(home)->writes;
  const std::span later = writes.subspan(std::min(x->earlier_writes, writes.size()));
  // An op in place keeps a copy of what it overwrites, but not of its other operands.
  if (later.empty() || later.front().moment < moment) return x;
  if (later.front().moment == moment && !later.front().aliased) return x;
  decline_if(std::ranges::any_of(later, &Write::bumps_version),
             "a tensor that it needs has been modified by an inplace operation");
  const Tensor now = current(home);
  if (now.type() == x.type()) return now;
  decline_if(x.type().offset != 0 || repeats_elements(x) || x.dtype() != now.dtype(),
             "a tensor that it needs has been written to, and has lost its layout");
  return emit("aten.clone.default", {now, Arg()}, x.type());
}

}  // namespace fxfarm::frontend
