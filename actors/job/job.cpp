#include "actors/job/job.hpp"

#include "cache/variants.hpp"
#include "messages/codec.hpp"

namespace fxfarm::actors {
namespace {

using cache::Cause;
using messages::CacheResult;

/// Whether the same request would fail in the same way.
bool is_deterministic(ir::ErrorKind kind) {
  return kind != ir::ErrorKind::unavailable && kind != ir::ErrorKind::cancelled;
}

}  // namespace

Job::Job(JobPorts& ports, messages::CompileRequest request, cache::Compiler compiler, cache::Asker asker)
    : job_{ports, std::move(request), std::move(compiler), std::move(asker)},
      stages_(job_, std::move(job_.request.program)) {
  job_.asker.read_only |= job_.request.options.cache == ir::CacheMode::read_only;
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
  if (!stages_.opaque()) {
    const cache::Outcome outcome = co_await through_level(1);
    if (!outcome.variant.opaque) co_return finish(outcome);
  }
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
  cache::Lookup lookup;
  cache::Found found{.miss = {Cause::store, ""}};
  {
    const Waiting waiting(job_, "cache", "coordinator", "the cache, or the same compile by another client");
    lookup = lookup_at(level);
    if (job_.may_read()) found = co_await job_.ports.ask(lookup);
  }
  job_.note_store_failure(found.store_failure);
  if (!found.outcome) {
    report(found.miss.cause == Cause::store ? CacheResult::bypass : CacheResult::miss, found.miss);
    co_return co_await lead(std::move(lookup));
  }

  job_.reply.cache = found.waited ? CacheResult::joined : CacheResult::hit;
  job_.reply.reason.reset();
  job_.reply.kernels_reused = found.outcome->variant.kernels;
  if (job_.request.options.audit && !found.outcome->variant.opaque) {
    co_return co_await audit(std::move(lookup), std::move(*found.outcome));
  }
  co_return std::move(*found.outcome);
}

/// Compiles what missed, and tells the waiters whatever holds for them too.
Future<cache::Outcome> Job::lead(cache::Lookup lookup) {
  cache::Outcome outcome{.variant = {.symbols = lookup.program->symbols}};
  try {
    co_await stages_.run_python_pre_grad();
    outcome.variant.opaque = stages_.opaque();
    if (!outcome.variant.opaque) outcome = co_await compile(KernelSource::cache_or_workers);
  } catch (const ir::Error& error) {
    if (stages_.client_failed() || !is_deterministic(error.kind())) throw;
    outcome.variant.failure = {error.kind(), error.what()};
  }
  // Of the failures, only a verdict on the graph is kept: a crash may be the fault of a machine.
  const bool keep = !outcome.variant.failure || outcome.variant.failure->kind == ir::ErrorKind::unsupported;
  co_await publish(std::move(lookup), outcome, keep);
  co_return outcome;
}

Future<cache::Outcome> Job::audit(cache::Lookup lookup, cache::Outcome stored) {
  co_await stages_.run_python_pre_grad();
  const cache::Outcome pointer{.variant = {.symbols = lookup.program->symbols, .opaque = stages_.opaque()}};
  cache::Outcome fresh = co_await compile(KernelSource::workers);
  if (const auto difference = cache::audit_difference(stored.variant, fresh.variant)) {
    report(CacheResult::miss, {Cause::audit, "audit: " + *difference});
    job_.reply.warnings.push_back("audit: " + *difference +
                                  ". The fresh result is used. A pass's UUID must cover all that the pass reads.");
    // If the pass now adds a custom op, the first level may only point to the second.
    const cache::Outcome& replacement = pointer.variant.opaque ? pointer : fresh;
    co_await publish(std::move(lookup), replacement, true);
  }
  co_return fresh;
}

Future<cache::Outcome> Job::compile(KernelSource kernels) {
  kernels::Planned planned = co_await stages_.plan();
  const ir::Artifact artifact = co_await add_library(job_, std::move(planned), kernels);

  cache::Outcome outcome{.artifact = std::make_shared<std::string>(messages::encode(artifact))};
  outcome.variant = {.symbols = artifact.symbols,
                     .guards = artifact.guards,
                     .artifact = cache::artifact_id(job_.reply.key, *outcome.artifact),
                     .artifact_bytes = std::ssize(*outcome.artifact),
                     .kernels = static_cast<std::int32_t>(artifact.kernels.size()),
                     .passes = stages_.pass_digests()};
  co_return outcome;
}

/// The reply waits for this write, so that whoever starts after it finds the entry, and a full store is reported.
Future<void> Job::publish(cache::Lookup lookup, cache::Outcome outcome, bool keep) {
  if (job_.asker.read_only) co_return;
  const Waiting waiting(job_, "cache", "coordinator", "the cache, to store the result");
  cache::Publish request{std::move(lookup), std::move(outcome), keep && job_.may_write()};
  const cache::Published published = co_await job_.ports.ask(std::move(request));
  job_.note_store_failure(published.store_failure);
}

cache::Lookup Job::lookup_at(std::int32_t level) {
  const auto key = std::make_shared<cache::Key>(
      cache::make_key(level, *stages_.program(), job_.request, job_.compiler, job_.reply.pre_grad_timing));
  job_.reply.key = key->digest;
  return {job_.asker, key, stages_.program()};
}

void Job::report(CacheResult result, cache::Miss miss) {
  job_.reply.cache = result;
  job_.reply.reason = std::move(miss.reason);
  cause_ = miss.cause;
}

messages::Compiled Job::finish(const cache::Outcome& outcome) {
  if (const auto& failure = outcome.variant.failure) throw ir::Error(failure->kind, failure->message);
  messages::Compiled& reply = job_.reply;
  reply.artifact.data = *outcome.artifact;
  if (job_.store_failure) {
    reply.warnings.push_back(*job_.store_failure + ". Compiles go on without it until it recovers.");
    if (reply.reason) *reply.reason += (reply.reason->empty() ? "" : "; ") + *job_.store_failure;
  }
  return std::move(reply);
}

}  // namespace fxfarm::actors
