// How routines share their work among threads.
#pragma once

#include "kernels/cpu/routines/record.hpp"

namespace fxfarm::kernels::products {

/// How many of `threads` pay for so many multiply-adds of whole vectors.
Value threads_for(const Value& vector_products, const Value& threads);

/// Into how few pieces to cut each of `count` things, so that each thread gets as many.
Value cuts_for(Builder& b, const Value& count, const Value& threads);

/// Emits its argument for each item that this thread takes.
using EachItem = std::function<void(const std::function<void(const Value& item)>&)>;

/// Runs `body` on each of `threads`, which together take every item of [0, count) once. Each has a range of its own,
/// which it can fetch ahead in. When that is used up, it takes what its neighbours have not reached.
void share_items(Builder& b, const Value& count, const Value& threads,
                 const std::function<void(const EachItem&)>& body);

}  // namespace fxfarm::kernels::products
