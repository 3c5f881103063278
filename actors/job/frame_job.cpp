#include "actors/job/frame_job.hpp"

#include <chrono>

#include "cache/entries/variants.hpp"
#include "host/hash.hpp"

namespace fxfarm::actors {
namespace {

using messages::CacheResult;

/// Each record costs a hit a round trip and a check. The last of so many is replaced.
constexpr int max_records = 8;

/// A key becomes part of a record's name.
void check_links(const std::vector<messages::GraphLink>& links) {
  for (const messages::GraphLink& link : links) {
    if (link.key.size() != 2 * host::digest_bytes || link.key.find_first_not_of("0123456789abcdef") != link.key.npos) {
      throw ir::Error(ir::ErrorKind::invalid, "the key of a frame's graph must be 64 hex digits");
    }
  }
}

}  // namespace

FrameJob::FrameJob(FramePorts& ports, const messages::FrameRequest& request, const cache::Compiler& compiler,
                   cache::JobAccess access)
    : ports_(ports),
      lookup_{std::move(access), std::make_shared<cache::Key>(cache::frame_key(request, compiler)),
              std::make_shared<ir::Program>()},
      audit_(request.compile.options.audit) {
  lookup_.access.read_only |= request.compile.options.cache != ir::CacheMode::on;
}

Future<messages::FrameDone> FrameJob::run() {
  ports_.tell(messages::Heartbeat{"the cache, or another client's trace of the same code"});
  const bool is_complete = co_await search();
  if (!is_complete && !lookup_.access.read_only) co_await have_traced();
  co_return std::move(reply_);
}

Future<bool> FrameJob::search() {
  for (int records = 1;; ++records) {
    const cache::Found found = co_await ports_.ask(lookup_);
    waited_ |= found.waited;
    if (!found.outcome) {
      if (found.store_failure) reply_.cache = CacheResult::bypass;
      if (found.miss.cause != cache::Cause::cold) reply_.reason = found.miss.reason;
      co_return found.store_failure.has_value();
    }
    if (!found.outcome->artifact) {
      had_obstacle_ = true;
      reply_.reason = found.outcome->variant.uncacheable.value_or("");
      co_return false;
    }
    messages::CheckFrame question{{*found.outcome->artifact}};
    const messages::FrameChecked checked = co_await ports_.ask(std::move(question));
    has_record_ = true;
    if (!checked.difference) co_return co_await load(found.outcome->variant);
    if (records == max_records) {
      reply_.reason = *checked.difference;
      co_return false;
    }
    lookup_.key = std::make_shared<cache::Key>(cache::with_difference(*lookup_.key, checked));
    lookup_.reason = checked.difference;
    has_record_ = false;
  }
}

Future<bool> FrameJob::load(messages::Variant frame) {
  if (audit_) co_return false;
  check_links(frame.graphs);
  cache::FindGraphs request{lookup_.access, frame.graphs, waited_};
  const cache::FoundGraphs found = co_await ports_.ask(std::move(request));
  if (!found.outcomes) {
    reply_.reason = found.store_failure.value_or("the code of its graph was evicted or removed");
    co_return false;
  }
  reply_.cache = waited_ ? CacheResult::joined : CacheResult::hit;
  for (std::size_t i = 0; i < frame.graphs.size(); ++i) {
    const cache::Outcome& graph = (*found.outcomes)[i];
    reply_.graphs.push_back({.artifact = {*graph.artifact},
                             .key = frame.graphs[i].key,
                             .cache = reply_.cache,
                             .kernels_reused = graph.variant.kernels,
                             .seconds_saved = frame.seconds / static_cast<double>(frame.graphs.size())});
  }
  co_return true;
}

Future<void> FrameJob::have_traced() {
  const auto started = std::chrono::steady_clock::now();
  messages::TraceFrame question{reply_.reason};
  messages::FrameTraced traced = co_await ports_.ask(std::move(question));
  check_links(traced.graphs);
  if (traced.obstacle && (had_obstacle_ || has_record_)) co_return;

  // An obstacle is stored too, so that later clients trace side by side and wait for no lease.
  cache::Publish request{lookup_, {.variant = {.uncacheable = traced.obstacle}}};
  if (!traced.obstacle) {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started;
    request.outcome.variant = {.artifact = cache::artifact_id(lookup_.key->digest, traced.record.data),
                               .artifact_bytes = std::ssize(traced.record.data),
                               .seconds = taken.count(),
                               .graphs = std::move(traced.graphs)};
    request.outcome.artifact = std::make_shared<std::string>(std::move(traced.record.data));
  }
  co_await ports_.ask(std::move(request));
}

}  // namespace fxfarm::actors
