#include "actors/job/job.hpp"

#include "cache/entries/variants.hpp"
#include "messages/artifact.hpp"

namespace fxfarm::actors {
namespace {

using cache::Cause;
using messages::CacheResult;

/// Whether the same request would fail in the same way.
bool is_deterministic(ir::ErrorKind kind) {
  return kind != ir::ErrorKind::unavailable && kind != ir::ErrorKind::cancelled;
}

}  // namespace

Job::Job(JobPorts& ports, messages::CompileRequest request, cache::Compiler compiler, cache::JobAccess access)
    : job_{ports, std::move(request), std::move(compiler), std::move(access)},
      stages_(job_, std::move(job_.request.program)) {
  job_.access.read_only |= job_.request.options.cache == ir::CacheMode::read_only;
}

Future<messages::Compiled> Job::run() {
  co_await arbitrate();
  if (job_.reply.pre_grad_timing == ir::PreGradTiming::early) co_await stages_.run_pre_grad();

  if (bypass_) {
    lookup_at(1);  // The report has a key all the same.
    report(CacheResult::bypass, *bypass_);
    const cache::Outcome outcome = co_await compile(KernelSource::cache_or_workers);
    co_return finish(outcome);
  }
  cache::Outcome first{.variant = {.opaque = stages_.opaque()}};
  if (!first.variant.opaque) first = co_await through_level(1);
  // For Inductor, the client traces by itself, and each traced graph is a job of its own.
  if (!first.variant.opaque || job_.request.is_for_inductor()) co_return finish(first);
  co_await stages_.trace();
  const cache::Outcome outcome = co_await through_level(2);
  co_return finish(outcome);
}

Future<void> Job::arbitrate() {
  cache::Arbitrate request{job_.request.options.pre_grad_pass_timing, job_.compiler.passes};
  for (const messages::ClientPass& pass : job_.request.passes) request.passes.push_back(pass.identity);
  cache::Arbitration decided = co_await job_.ports.ask(std::move(request));
  job_.reply.pre_grad_timing = decided.timing;
  if (job_.request.options.cache == ir::CacheMode::off) {
    bypass_ = {Cause::off, "the option cache is off"};
    co_return;
  }
  job_.reply.warnings = std::move(decided.warnings);
  if (decided.bypass) bypass_ = {Cause::no_uuid, *decided.bypass};
}

Future<cache::Outcome> Job::through_level(std::int32_t level) {
  work_before_lookup_ = job_.seconds_of_work();
  cache::Trail trail(lookup_at(level));
  cache::Found found = co_await look_up(trail);
  if (found.outcome && found.outcome->variant.uncacheable) {
    found = {.miss = {Cause::untracked, "when it was last compiled, " + *found.outcome->variant.uncacheable}};
  }
  if (!found.outcome) {
    report(found.miss.cause == Cause::store ? CacheResult::bypass : CacheResult::miss, found.miss);
    co_return co_await lead(trail);
  }

  job_.reply.cache = found.waited ? CacheResult::joined : CacheResult::hit;
  job_.reply.reason.reset();
  job_.reply.kernels_reused = found.outcome->variant.kernels;
  if (job_.request.options.audit && !found.outcome->variant.opaque) {
    co_return co_await audit(trail, std::move(*found.outcome));
  }
  job_.reply.seconds_saved = found.outcome->variant.seconds;
  co_return std::move(*found.outcome);
}

/// Follows the trail to an outcome or a miss.
Future<cache::Found> Job::look_up(cache::Trail& trail) {
  const Waiting waiting(job_, "cache", "coordinator",
                        job_.request.is_for_inductor() ? "the cache, or the same compile by another client's Inductor"
                                                       : "the cache, or the same compile by another client");
  bool waited = false;
  while (job_.may_read()) {
    job_.reply.key = trail.end().key->digest;
    cache::Found found = co_await job_.ports.ask(trail.end());
    job_.note_store_failure(found.store_failure);
    found.waited = waited = waited || found.waited;
    if (!found.outcome || found.outcome->variant.checks.empty()) co_return found;
    std::vector<messages::Read> step = co_await check(found.outcome->variant.checks);
    trail.follow(std::move(step));
  }
  co_return cache::Found{.miss = {Cause::store, ""}};
}

Future<std::vector<messages::Read>> Job::check(std::vector<messages::Read> reads) {
  messages::CheckReads question{reads};
  const messages::ReadsChecked answer = co_await job_.ports.ask(std::move(question));
  if (answer.digests.size() != reads.size()) {
    throw ir::Error(ir::ErrorKind::invalid, "ReadsChecked must have one digest for each read");
  }
  for (std::size_t i = 0; i < reads.size(); ++i) reads[i].digest = answer.digests[i];
  co_return reads;
}

/// Compiles what missed, and tells the waiters whatever holds for them too.
Future<cache::Outcome> Job::lead(cache::Trail& trail) {
  cache::Outcome outcome{.variant = {.symbols = trail.end().program->symbols}};
  try {
    co_await stages_.run_python_pre_grad();
    outcome.variant.opaque = stages_.opaque();
    if (!outcome.variant.opaque) outcome = co_await compile(KernelSource::cache_or_workers);
  } catch (const ir::Error& error) {
    if (stages_.client_failed() || !is_deterministic(error.kind())) throw;
    outcome.variant.failure = {error.kind(), error.what()};
  }
  settle_key(trail, outcome);
  // Of the failures, only a verdict on the graph is kept: a crash may be the fault of a machine.
  const bool keep = !outcome.variant.failure || outcome.variant.failure->kind == ir::ErrorKind::unsupported;
  co_await publish(trail, outcome, keep);
  co_return outcome;
}

Future<cache::Outcome> Job::audit(cache::Trail& trail, cache::Outcome stored) {
  co_await stages_.run_python_pre_grad();
  const cache::Outcome pointer{.variant = {.symbols = trail.end().program->symbols, .opaque = stages_.opaque()}};
  cache::Outcome fresh = co_await compile(KernelSource::workers);
  // Ids are of the key too, so the artifacts are compared under the stored one's. No two of Inductor's are alike.
  fresh.variant.artifact =
      job_.request.is_for_inductor() ? stored.variant.artifact : cache::artifact_id(job_.reply.key, *fresh.artifact);
  if (const auto difference = cache::audit_difference(stored.variant, fresh.variant)) {
    report(CacheResult::miss, {Cause::audit, "audit: " + *difference});
    job_.reply.warnings.push_back("audit: " + *difference +
                                  ". The fresh result is used. A pass's UUID must cover all that the pass reads.");
    settle_key(trail, fresh);
    // If the pass now adds a custom op, the first level may only point to the second.
    const cache::Outcome& replacement = pointer.variant.opaque ? pointer : fresh;
    co_await publish(trail, replacement, true);
  }
  co_return fresh;
}

Future<cache::Outcome> Job::compile(KernelSource kernels) {
  if (job_.request.is_for_inductor()) co_return co_await build_in_client();
  kernels::Planned planned = co_await stages_.plan();
  ir::Artifact artifact = co_await add_library(job_, std::move(planned), kernels);

  cache::Outcome outcome;
  outcome.variant = {.symbols = artifact.symbols,
                     .guards = artifact.guards,
                     .kernels = static_cast<std::int32_t>(artifact.kernels.size()),
                     .passes = stages_.pass_digests(),
                     .seconds = job_.seconds_of_work() - work_before_lookup_};
  outcome.artifact = std::make_shared<std::string>(messages::encode_artifact(std::move(artifact)));
  outcome.variant.artifact_bytes = std::ssize(*outcome.artifact);
  co_return outcome;
}

Future<cache::Outcome> Job::build_in_client() {
  const std::vector<ir::Symbol> symbols = stages_.program()->symbols;
  messages::Built built = co_await stages_.build_in_client();
  if (stages_.opaque()) co_return cache::Outcome{.variant = {.symbols = symbols, .opaque = stages_.opaque()}};

  cache::Outcome outcome;
  outcome.variant = {.symbols = symbols,
                     .guards = std::move(built.guards),
                     .artifact_bytes = std::max(std::ssize(built.artifact.data), built.piece_bytes),
                     .passes = stages_.pass_digests(),
                     .seconds = job_.seconds_of_work() - work_before_lookup_,
                     .pieces = std::move(built.pieces)};
  outcome.artifact = std::make_shared<std::string>(std::move(built.artifact.data));
  co_return outcome;
}

/// Only once the passes have run is it known what they read, and so where their result belongs.
void Job::settle_key(cache::Trail& trail, cache::Outcome& outcome) {
  trail.complete(stages_.manifest().reads);
  job_.reply.key = trail.end().key->digest;
  if (outcome.artifact) outcome.variant.artifact = cache::artifact_id(job_.reply.key, *outcome.artifact);
}

/// The reply waits for this write, so that whoever starts after it finds the entry, and a full store is reported.
Future<void> Job::publish(const cache::Trail& trail, cache::Outcome outcome, bool keep) {
  if (const auto& why = stages_.manifest().incomplete; why && !outcome.variant.opaque) {
    report(CacheResult::bypass, {Cause::untracked, *why});
    job_.reply.warnings.push_back(*why + ", so its result is not cached.");
    outcome = {.variant = {.symbols = trail.end().program->symbols, .uncacheable = why}};
  }
  if (job_.access.read_only) co_return;
  const Waiting waiting(job_, "cache", "coordinator", "the cache, to store the result");
  std::vector<cache::Publish> requests = trail.publications(std::move(outcome), keep);
  for (cache::Publish& request : requests) {
    request.keep &= job_.may_write();
    const cache::Published published = co_await job_.ports.ask(std::move(request));
    job_.note_store_failure(published.store_failure);
  }
}

cache::Lookup Job::lookup_at(std::int32_t level) {
  const auto key = std::make_shared<cache::Key>(
      cache::make_key(level, *stages_.program(), job_.request, job_.compiler, job_.reply.pre_grad_timing));
  job_.reply.key = key->digest;
  job_.reply.level = level;
  return {job_.access, key, stages_.program(), std::nullopt, job_.request.unusable};
}

void Job::report(CacheResult result, cache::Miss miss) {
  job_.reply.cache = result;
  job_.reply.reason = std::move(miss.reason);
  cause_ = miss.cause;
}

messages::Compiled Job::finish(const cache::Outcome& outcome) {
  if (const auto& failure = outcome.variant.failure) throw ir::Error(failure->kind, failure->message);
  messages::Compiled& reply = job_.reply;
  if (outcome.artifact) reply.artifact.data = *outcome.artifact;
  if (outcome.variant.opaque) reply.declined = outcome.variant.opaque;
  reply.artifact_id = outcome.variant.artifact;
  if (job_.store_failure) {
    reply.warnings.push_back(*job_.store_failure + ". Compiles go on without it.");
    if (reply.reason) *reply.reason += (reply.reason->empty() ? "" : "; ") + *job_.store_failure;
  }
  return std::move(reply);
}

}  // namespace fxfarm::actors
