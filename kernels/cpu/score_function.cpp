#include "kernels/cpu/score_function.hpp"

#include "kernels/codegen/index.hpp"
#include "kernels/codegen/instrs.hpp"
#include "kernels/products/score_function.hpp"

namespace fxfarm::kernels::products {
namespace {

using codegen::Scope;

class ScoreFunction {
 public:
  ScoreFunction(Builder& b, const ir::Kernel& kernel)
      : b_(b), kernel_(kernel), nest_(kernel.nests.at(0)), flow_(kernel.buffers, nest_), lanes_(b.lanes(sum_dtype)) {}

  void classify(const ScoreTile& tile) const {
    const int kind = instruction_of(nest_, ir::kind_output);
    const codegen::Instrs wanted = flow_.closure({kind});
    each_query_vector(tile, wanted, [&](const Scope& queries, const Value& lane, const Value& mask) {
      Scope block = queries.at(score_key_loop, tile.first_key);
      block.advance(wanted);
      b_.store(tile.kinds + lane, broadcast(convert(block[kind], DType::int64), lanes_), mask);
    });
  }

  void modify(const ScoreTile& tile) const {
    const int score = instruction_of(nest_, ir::score_output);
    const int allowed = instruction_of(nest_, ir::allowed_output);
    const codegen::Instrs wanted = flow_.closure({score, allowed});
    const int pitch = tiling_for(b_.target()).panel_width();
    each_query_vector(tile, wanted, [&](const Scope& queries, const Value& lane, const Value& mask) {
      const Value kinds = convert(b_.load(tile.kinds + lane, lanes_, mask), DType::int32);
      const Value is_full = eq(kinds, int{ir::full_block});
      const Value is_partial = eq(kinds, int{ir::partial_block});
      b_.loop(0, tile.keys, 1, [&](const Value& key) {
        const Value place = tile.scores + (key * pitch + lane);
        Scope element = queries.at(score_key_loop, tile.first_key + key);
        element.give(0, b_.load(place, lanes_, mask));
        element.advance(wanted);
        const Value is_seen = is_full | (is_partial & element[allowed]);
        b_.store(place, select(is_seen, broadcast(element[score], lanes_), minus_infinity), mask);
      });
    });
  }

 private:
  /// What does not depend on the key is computed before `body`.
  void each_query_vector(const ScoreTile& tile, const codegen::Instrs& wanted,
                         const std::function<void(const Scope&, const Value& lane, const Value& mask)>& body) const {
    Values buffers;
    for (const ir::KernelBuffer& buffer : kernel_.buffers)
      buffers.push_back(b_.buffer(std::ssize(buffers), buffer.dtype));
    Scope head = Scope(b_, flow_, buffers).at(score_batch_loop, tile.batch).at(score_head_loop, tile.head);
    head.advance(wanted);
    each_vector(b_, tile.queries, [&](const Value& lane, const Value& mask) {
      Scope queries = head.across(score_query_loop, tile.first_query + lane, lanes_, mask);
      queries.advance(wanted);
      body(queries, lane, mask);
    });
  }

  Builder& b_;
  const ir::Kernel& kernel_;
  const ir::Nest& nest_;
  codegen::Dataflow flow_;
  int lanes_;
};

}  // namespace

FlexAttentionForward with_score_function(Builder& b, const ir::Kernel& kernel, const AttentionJob& job) {
  const ScoreFunction function(b, kernel);
  return {job, codegen::emit_expr(b, key_block_of(kernel.nests[0])),
          b.closure([&](const Value& words) { function.classify(from_words<ScoreTile>(b, words)); }),
          b.closure([&](const Value& words) { function.modify(from_words<ScoreTile>(b, words)); })};
}

}  // namespace fxfarm::kernels::products
