// The rules of ops that copy elements to other places.
#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/lowering/body.hpp"
#include "kernels/lowering/rules.hpp"

namespace fxfarm::kernels {
namespace {

/// Each piece adds code. With more of them, ATen's loop of copies is as fast and costs nothing to compile.
constexpr std::size_t max_cat_pieces = 16;

int dim_argument(const Graph& graph, const Node& node) {
  return ir::wrap_dim(node.arg("dim").integer(), graph.type(node.arg("self")).rank());
}

Point with_coordinate(Point point, int dim, Index coordinate) {
  point[dim] = std::move(coordinate);
  return point;
}

/// Whether `part` has the sizes of `whole` in all dimensions but one.
bool same_but_for(int dim, const Type& part, const Type& whole, const Sizes& sizes) {
  if (part.rank() != whole.rank() || dim >= whole.rank()) return false;
  for (int d = 0; d < whole.rank(); ++d) {
    if (d != dim && !same_size(part.sizes[d], whole.sizes[d], sizes)) return false;
  }
  return true;
}

bool accepts_cat(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Type& result = result_of(graph, node);
  const int dim = ir::wrap_dim(node.arg("dim").integer(), result.rank());
  const std::vector<ir::ValueId> pieces = data_operands(graph, node);
  Expr total;
  for (const ir::ValueId piece : pieces) {
    if (!same_but_for(dim, graph.type(piece), result, sizes)) return false;
    total = total + graph.type(piece).sizes[dim];
  }
  return !pieces.empty() && pieces.size() <= max_cat_pieces && same_size(total, result.sizes[dim], sizes);
}

int lower_cat(Body& body, const Node& node, const Point& point) {
  const Type& result = result_of(body.graph(), node);
  const int dim = ir::wrap_dim(node.arg("dim").integer(), result.rank());
  int element = body.number(0, result.dtype);
  Expr begin;
  for (const ir::ValueId piece : data_operands(body.graph(), node)) {
    const Expr end = begin + body.graph().type(piece).sizes[dim];
    const auto read = [&] {
      return body.cast(body.read(piece, with_coordinate(point, dim, point[dim] - begin)), result.dtype);
    };
    element = body.choose(body.within(point[dim], begin, end, Test::seam), read, element);
    begin = end;
  }
  return element;
}

bool accepts_pad(const Graph& graph, const Node& node, const Sizes& /*sizes*/) {
  const Type& input = graph.type(node.arg("self"));
  const auto amounts = std::ssize(node.arg("pad").list());
  return input.rank() == result_of(graph, node).rank() && amounts % 2 == 0 && amounts / 2 <= input.rank() &&
         converts(node.arg("value"), input.dtype);
}

int lower_pad(Body& body, const Node& node, const Point& point) {
  const Type& input = body.graph().type(node.arg("self"));
  const ir::Shape amounts = node.arg("pad").shape();
  Point inner = point;
  int inside = body.number(1, DType::bool_);
  for (std::size_t pair = 0; 2 * pair < amounts.size(); ++pair) {
    const std::size_t dim = point.size() - 1 - pair;
    inner[dim] = point[dim] - amounts[2 * pair];
    inside = body.compute(Prim::and_, {inside, body.within(inner[dim], 0, input.sizes[dim], Test::edge)});
  }
  const int padding = body.number(node.arg("value").expr(), input.dtype);
  return body.choose(inside, [&] { return body.read(node.arg("self").value(), inner); }, padding);
}

bool keeps_shape(const Graph& graph, const Node& node, const Sizes& sizes) {
  return same_but_for(-1, graph.type(node.arg("self")), result_of(graph, node), sizes);
}

int lower_flip(Body& body, const Node& node, const Point& point) {
  const Type& input = body.graph().type(node.arg("self"));
  Point inner = point;
  for (const std::int64_t named : node.arg("dims").integers()) {
    const int dim = ir::wrap_dim(named, input.rank());
    if (input.rank() > 0) inner[dim] = point[dim] * -1 + (input.sizes[dim] - 1);
  }
  return body.read(node.arg("self").value(), inner);
}

/// A failed check yields index 0, so that must exist.
bool can_index(const Type& indices, const Expr& size, const Sizes& sizes) {
  return (indices.dtype == DType::int64 || indices.dtype == DType::int32) && sizes.at_most(1, size);
}

bool accepts_embedding(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Type& table = graph.type(node.arg("self"));
  const Type& indices = graph.type(node.arg("indices"));
  if (table.rank() != 2 || !can_index(indices, table.sizes[0], sizes)) return false;
  Type expected = indices;
  expected.sizes.push_back(table.sizes[1]);
  return same_but_for(-1, expected, result_of(graph, node), sizes);
}

int lower_embedding(Body& body, const Node& node, const Point& point) {
  const int row = body.read(node.arg("indices").value(), {point.begin(), point.end() - 1});
  return body.read(node.arg("self").value(),
                   {body.checked(row, body.graph().type(node.arg("self")).sizes[0]), point.back()});
}

bool accepts_gather(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Type& source = graph.type(node.arg("self"));
  const Type& indices = graph.type(node.arg("index"));
  const int dim = dim_argument(graph, node);
  if (source.rank() == 0 || source.rank() != indices.rank()) return false;
  for (int d = 0; d < source.rank(); ++d) {
    const Expr& size = indices.sizes[d];
    if (d != dim && !sizes.at_most(size, source.sizes[d])) return false;
  }
  return can_index(indices, source.sizes[dim], sizes) && same_but_for(-1, indices, result_of(graph, node), sizes);
}

bool accepts_index_select(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Type& source = graph.type(node.arg("self"));
  const Type& indices = graph.type(node.arg("index"));
  const Type& result = result_of(graph, node);
  const int dim = dim_argument(graph, node);
  return same_but_for(dim, source, result, sizes) && indices.rank() <= 1 &&
         same_size(indices.numel(), result.sizes[dim], sizes) && can_index(indices, source.sizes[dim], sizes);
}

/// `gather` and `index_select` differ only in where they read the index.
int lower_gather(Body& body, const Node& node, const Point& point) {
  const int dim = dim_argument(body.graph(), node);
  const int index =
      body.read_broadcast(node.arg("index").value(), node.op == "aten.gather.default" ? point : Point{point[dim]});
  const Index checked = body.checked(index, body.graph().type(node.arg("self")).sizes[dim]);
  return body.read(node.arg("self").value(), with_coordinate(point, dim, checked));
}

/// The dimensions of an `index` result that the index tensors span. They come first unless those are adjacent.
struct IndexedDims {
  int first = 0;
  int count = 0;
};

IndexedDims indexed_dims(const Graph& graph, const ir::ArgList& indices) {
  IndexedDims dims;
  std::vector<int> given;
  for (int dim = 0; dim < std::ssize(indices); ++dim) {
    if (indices[dim].is_none()) continue;
    given.push_back(dim);
    dims.count = std::max(dims.count, graph.type(indices[dim]).rank());
  }
  if (!given.empty() && given.back() - given.front() + 1 == std::ssize(given)) dims.first = given.front();
  return dims;
}

bool accepts_index(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Type& source = graph.type(node.arg("self"));
  const ir::Shape& shape = result_of(graph, node).sizes;
  const ir::ArgList& indices = node.arg("indices").list();
  const auto given = std::ranges::count_if(indices, &Arg::is_value);
  const auto [first, count] = indexed_dims(graph, indices);
  if (given == 0 || std::ssize(indices) > source.rank() || std::ssize(shape) != source.rank() - given + count) {
    return false;
  }
  const ir::Shape spanned(shape.begin() + first, shape.begin() + first + count);
  for (std::size_t dim = 0; dim < indices.size(); ++dim) {
    if (indices[dim].is_none()) continue;
    const Type& index = graph.type(indices[dim]);
    if (!can_index(index, source.sizes[dim], sizes) || !broadcasts_to(index, spanned, sizes)) return false;
  }
  return true;
}

int lower_index(Body& body, const Node& node, const Point& point) {
  const Type& source = body.graph().type(node.arg("self"));
  const ir::ArgList& indices = node.arg("indices").list();
  const auto [first, count] = indexed_dims(body.graph(), indices);
  const Point spanned(point.begin() + first, point.begin() + first + count);
  Point inner = point;
  inner.erase(inner.begin() + first, inner.begin() + first + count);
  for (int dim = 0; dim < std::ssize(indices); ++dim) {
    if (indices[dim].is_none()) continue;
    const int index = body.cast(body.read_broadcast(indices[dim].value(), spanned), DType::int64);
    const int negative = body.compute(Prim::lt, {index, body.number(0, DType::int64)});
    const int from_end = body.compute(Prim::add, {index, body.number(source.sizes[dim], DType::int64)});
    const int wrapped = body.compute(Prim::select, {negative, from_end, index});
    inner.insert(inner.begin() + dim, body.checked(wrapped, source.sizes[dim]));
  }
  return body.read(node.arg("self").value(), inner);
}

bool accepts_slice_scatter(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Arg& step = node.arg("step");
  return keeps_shape(graph, node, sizes) && step.get<std::int64_t>() && step.integer() > 0 &&
         graph.type(node.arg("self")).rank() > 0 &&
         same_but_for(dim_argument(graph, node), graph.type(node.arg("src")), graph.type(node.arg("self")), sizes);
}

int lower_slice_scatter(Body& body, const Node& node, const Point& point) {
  const Type& whole = body.graph().type(node.arg("self"));
  const int dim = dim_argument(body.graph(), node);
  const Expr step = node.arg("step").expr();
  Expr begin = wrapped(node.arg("start"), whole.sizes[dim], body.sizes());
  if (!body.sizes().at_most(0, begin)) begin = ir::max(begin, 0);
  const Expr end = begin + (body.graph().type(node.arg("src")).sizes[dim] - 1) * step + 1;

  const Division place = body.divide(point[dim] - begin, step);
  const int on_step = body.not_negative(place.remainder * -1, Test::seam);
  const int inside = body.compute(Prim::and_, {body.within(point[dim], begin, end, Test::seam), on_step});
  const auto read = [&] {
    return body.cast(body.read(node.arg("src").value(), with_coordinate(point, dim, place.quotient)), whole.dtype);
  };
  return body.choose(inside, read, body.read(node.arg("self").value(), point));
}

bool accepts_select_scatter(const Graph& graph, const Node& node, const Sizes& sizes) {
  Type slice = graph.type(node.arg("self"));
  if (slice.rank() == 0 || sizes.data_dependent(node.arg("index").expr())) return false;
  slice.sizes.erase(slice.sizes.begin() + dim_argument(graph, node));
  return keeps_shape(graph, node, sizes) && same_but_for(-1, graph.type(node.arg("src")), slice, sizes);
}

int lower_select_scatter(Body& body, const Node& node, const Point& point) {
  const Type& whole = body.graph().type(node.arg("self"));
  const int dim = dim_argument(body.graph(), node);
  const Expr position = wrapped(node.arg("index"), whole.sizes[dim], body.sizes());
  Point inner = point;
  inner.erase(inner.begin() + dim);
  const int inside = body.within(point[dim], position, position + 1, Test::seam);
  const auto read = [&] { return body.cast(body.read(node.arg("src").value(), inner), whole.dtype); };
  return body.choose(inside, read, body.read(node.arg("self").value(), point));
}

// clang-format off
const ir::OpRules<Rule> rules(ir::OpKind::movement, {
    {"aten.cat.default", "Tensor[] tensors, int dim", {accepts_cat, lower_cat}},
    {"aten.constant_pad_nd.default", "Tensor self, int[] pad, Scalar value", {accepts_pad, lower_pad}},
    {"aten.embedding.default", "Tensor self, Tensor indices, int padding_idx, bool scale_grad_by_freq, bool sparse", {accepts_embedding, lower_embedding}},
    {"aten.flip.default", "Tensor self, int[] dims", {keeps_shape, lower_flip}},
    {"aten.gather.default", "Tensor self, int dim, Tensor index, bool sparse_grad", {accepts_gather, lower_gather}},
    {"aten.index.Tensor", "Tensor self, Tensor[] indices", {accepts_index, lower_index}},
    {"aten.index_select.default", "Tensor self, int dim, Tensor index", {accepts_index_select, lower_gather}},
    {"aten.select_scatter.default", "Tensor self, Tensor src, int dim, int index", {accepts_select_scatter, lower_select_scatter}},
    {"aten.slice_scatter.default", "Tensor self, Tensor src, int dim, int? start, int? end, int step", {accepts_slice_scatter, lower_slice_scatter}},
});
// clang-format on

}  // namespace

Expr wrapped(const Arg& position, const Expr& size, const Sizes& sizes) {
  Expr value = position.is_none() ? Expr(0) : position.expr();
  if (sizes.at_most(0, value)) return value;
  if (sizes.at_most(value, -1)) return value + size;
  return Expr::apply(ir::Fn::where, {Expr::apply(ir::Fn::lt, {value, 0}), value + size, value});
}

const Rule* movement_rule(std::string_view op) { return rules.find(op); }

}  // namespace fxfarm::kernels
