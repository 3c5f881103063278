#include "actors/job/library.hpp"

#include <fmt/format.h>

namespace fxfarm::actors {
namespace {

using Objects = std::vector<std::optional<std::string>>;

void require_count(std::size_t given, std::size_t due, std::string_view what) {
  if (given == due) return;
  throw ir::Error(ir::ErrorKind::internal, fmt::format("a worker gave {} {}, where {} are due", given, what, due));
}

Future<Objects> find_objects(JobState& job, const std::vector<std::string>& keys) {
  const Waiting waiting(job, "cache", "coordinator", "the kernel cache");
  cache::FindKernels request{job.access, keys};
  cache::FoundKernels found = co_await job.ports.ask(std::move(request));
  job.note_store_failure(found.store_failure);
  co_return std::move(found.objects);
}

Future<void> build_missing(JobState& job, std::vector<ir::Kernel> kernels, const std::vector<std::string>& keys,
                           Objects& objects) {
  messages::CodegenTask task{.target = job.request.target};
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (objects[i]) continue;
    missing.push_back(i);
    task.kernels.push_back({cache::kernel_symbol(keys[i]), std::move(kernels[i])});
  }
  job.reply.kernels_built = static_cast<std::int32_t>(missing.size());
  job.reply.kernels_reused = static_cast<std::int32_t>(keys.size() - missing.size());
  if (missing.empty()) co_return;

  Waiting waiting(job, "codegen", "worker", fmt::format("the workers, to build {} kernels", missing.size()));
  messages::CodegenResult built = co_await job.ports.ask(std::move(task));
  waiting.was_for(fmt::format("{}", fmt::join(built.workers, ", ")));
  require_count(built.objects.size(), missing.size(), "objects");
  cache::KeepKernels fresh{.access = job.access};
  for (std::size_t i = 0; i < missing.size(); ++i) {
    objects[missing[i]] = built.objects[i].data;
    fresh.keys.push_back(keys[missing[i]]);
    fresh.objects.push_back(std::move(built.objects[i].data));
  }
  if (job.may_write()) job.ports.tell(std::move(fresh));
}

Future<ir::Bytes> link(JobState& job, Objects objects) {
  Waiting waiting(job, "codegen", "worker", "a worker, to link");
  messages::LinkTask task{.target = job.request.target};
  for (std::optional<std::string>& object : objects) task.objects.push_back({std::move(*object)});
  messages::LinkResult linked = co_await job.ports.ask(std::move(task));
  waiting.was_for(linked.worker);
  co_return std::move(linked.library);
}

}  // namespace

Future<ir::Artifact> add_library(JobState& job, kernels::Planned planned, KernelSource source) {
  ir::Artifact& artifact = planned.artifact;
  require_count(planned.kernels.size(), artifact.kernels.size(), "kernels");
  job.reply.kernel_sources = std::move(planned.sources);
  if (planned.kernels.empty()) co_return std::move(artifact);

  std::vector<std::string> keys;
  for (std::size_t i = 0; i < planned.kernels.size(); ++i) {
    keys.push_back(cache::kernel_key(planned.kernels[i], job.request.target, job.compiler.build));
    artifact.kernels[i].symbol = cache::kernel_symbol(keys.back());
  }
  Objects objects;
  if (source == KernelSource::cache_or_workers && job.may_read()) objects = co_await find_objects(job, keys);
  objects.resize(keys.size());
  co_await build_missing(job, std::move(planned.kernels), keys, objects);
  artifact.library = co_await link(job, std::move(objects));
  co_return std::move(artifact);
}

}  // namespace fxfarm::actors
