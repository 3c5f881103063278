// The actor around a `Job` or a `FrameJob`: it turns what the job asks into requests, and their answers into
// resumptions.
#include <asio/post.hpp>
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/cache_actor.hpp"
#include "actors/job/frame_job.hpp"
#include "actors/job/job.hpp"
#include "actors/jobs.hpp"
#include "cache/admin/admin.hpp"
#include "cache/entries/pieces.hpp"

namespace fxfarm::actors {
namespace {

/// Enough to hide the round trips to a distant Redis, and the compression of one large artifact.
constexpr std::size_t store_threads = 4;

class JobShell final : public JobActor::base, private JobPorts, private FramePorts {
 public:
  JobShell(caf::actor_config& config, JobContext context, CacheActor cache, std::string build,
           std::shared_ptr<Metrics> metrics)
      : JobActor::base(config),
        context_(std::move(context)),
        cache_(std::move(cache)),
        build_(std::move(build)),
        metrics_(std::move(metrics)) {}

  behavior_type make_behavior() override {
    // A heartbeat for a client that is gone bounces.
    set_error_handler([](const caf::error&) {});
    return {[this](messages::CompileRequest& request) {
              auto reply = make_response_promise<messages::Compiled>();
              job_.emplace(static_cast<JobPorts&>(*this), std::move(request), compiler(), access());
              running_.emplace(run(*job_, reply));
              return reply;
            },
            [this](const messages::FrameRequest& request) {
              auto reply = make_response_promise<messages::FrameDone>();
              frame_job_.emplace(static_cast<FramePorts&>(*this), request, compiler(), access());
              running_.emplace(run(*frame_job_, reply));
              return reply;
            }};
  }

  /// Cancels the job. The cache actor sees this one go down, and ends its lease.
  void on_exit() override {
    running_.reset();
    job_.reset();
    frame_job_.reset();
    context_.client = nullptr;
    context_.workers = nullptr;
    cache_ = nullptr;
  }

 private:
  cache::Compiler compiler() const { return {build_, context_.farm_passes}; }
  cache::JobAccess access() const {
    return {context_.id, context_.name_space, context_.read_only, context_.lease_deadline};
  }

  template <class AnyJob, class Reply>
  Future<void> run(AnyJob& job, caf::typed_response_promise<Reply> reply) {
    try {
      Reply result = co_await job.run();
      if constexpr (std::is_same_v<AnyJob, Job>) count(result);
      reply.deliver(std::move(result));
    } catch (const std::exception& error) {
      reply.deliver(to_error(error));
    }
  }

  void count(const messages::Compiled& compiled) const {
    const Label reason{"reason", ir::name_of(job_->cause())};
    if (compiled.cache == messages::CacheResult::miss) metrics_->count("misses", reason);
    if (compiled.cache == messages::CacheResult::bypass) metrics_->count("bypasses", reason);
    if (compiled.tracer) metrics_->count("traces", {"tracer", ir::name_of(*compiled.tracer)});
    metrics_->count("kernels_built", {}, static_cast<double>(compiled.kernels_built));
  }

  template <class Answer, class Actor, class Message>
  Future<Answer> answer_of(const Actor& actor, Message message) {
    const Promise<Answer> promise;
    request(actor, caf::infinite, std::move(message))
        .then([promise](Answer& answer) { promise.deliver(std::move(answer)); },
              [promise](const caf::error& error) {
                const messages::Failed failure = failure_of(error);
                promise.fail(ir::Error(failure.kind, failure.message));
              });
    return promise.future();
  }

  Future<messages::PassesDone> ask(messages::RunPasses message) override {
    return answer_of<messages::PassesDone>(context_.client, std::move(message));
  }
  Future<messages::Traced> ask(messages::Trace message) override {
    return answer_of<messages::Traced>(context_.client, std::move(message));
  }
  Future<messages::Built> ask(messages::Build message) override {
    return answer_of<messages::Built>(context_.client, message);
  }
  Future<messages::ReadsChecked> ask(messages::CheckReads message) override {
    return answer_of<messages::ReadsChecked>(context_.client, std::move(message));
  }
  Future<messages::FrameChecked> ask(messages::CheckFrame message) override {
    return answer_of<messages::FrameChecked>(context_.client, std::move(message));
  }
  Future<messages::FrameTraced> ask(messages::TraceFrame message) override {
    return answer_of<messages::FrameTraced>(context_.client, std::move(message));
  }
  void tell(messages::Heartbeat message) override { send(context_.client, std::move(message)); }

  Future<messages::StageResult> ask(messages::StageTask task) override {
    return answer_of<messages::StageResult>(context_.workers, std::move(task));
  }
  Future<messages::CodegenResult> ask(messages::CodegenTask task) override {
    return answer_of<messages::CodegenResult>(context_.workers, std::move(task));
  }
  Future<messages::LinkResult> ask(messages::LinkTask task) override {
    return answer_of<messages::LinkResult>(context_.workers, std::move(task));
  }

  Future<cache::Arbitration> ask(cache::Arbitrate message) override {
    return answer_of<cache::Arbitration>(cache_, std::move(message));
  }
  Future<cache::Found> ask(cache::Lookup message) override {
    return answer_of<cache::Found>(cache_, std::move(message));
  }
  Future<cache::Published> ask(cache::Publish message) override {
    return answer_of<cache::Published>(cache_, std::move(message));
  }
  Future<cache::FoundGraphs> ask(cache::FindGraphs message) override {
    return answer_of<cache::FoundGraphs>(cache_, std::move(message));
  }
  Future<cache::FoundKernels> ask(cache::FindKernels message) override {
    return answer_of<cache::FoundKernels>(cache_, std::move(message));
  }
  void tell(cache::KeepKernels message) override { send(cache_, std::move(message)); }

  JobContext context_;
  CacheActor cache_;
  std::string build_;
  std::shared_ptr<Metrics> metrics_;
  std::optional<Job> job_;
  std::optional<FrameJob> frame_job_;
  std::optional<Future<void>> running_;
};

class CachedJobs final : public Jobs {
 public:
  CachedJobs(caf::actor_system& system, JobsSettings settings)
      : system_(system),
        settings_(std::move(settings)),
        store_(std::make_shared<cache::OpenStore>(settings_.cache)),
        threads_(std::make_shared<asio::thread_pool>(store_threads)),
        cache_(spawn_cache_actor(system, store_, threads_, settings_.cache.lease_deadline, settings_.metrics)) {}

  ~CachedJobs() override {
    // A pool's destructor would drop the work that is still queued.
    threads_->join();
    admin_thread_.join();
    piece_threads_.join();
    caf::anon_send_exit(cache_, caf::exit_reason::user_shutdown);
  }

  JobActor spawn(JobContext context) override {
    return system_.spawn<JobShell>(std::move(context), cache_, settings_.build, settings_.metrics);
  }

  void query(std::string name_space, bool read_only, messages::CacheQuery query,
             std::function<void(messages::Message)> reply) override {
    answer_on(admin_thread_, std::move(name_space), std::move(reply), [=](const cache::Records& records) {
      return messages::Message::of(cache::answer(records, query, read_only));
    });
  }

  void transfer(std::string name_space, bool read_only, messages::Message request,
                std::function<void(messages::Message)> reply) override {
    answer_on(piece_threads_, std::move(name_space), std::move(reply),
              [request = std::move(request), read_only](const cache::Records& records) {
                return cache::transfer_piece(records, request, read_only);
              });
  }

  void check_store(std::function<void(messages::StoreStatus)> reply) override {
    caf::anon_send(cache_, CheckStore{std::move(reply)});
  }

 private:
  void answer_on(asio::thread_pool& threads, std::string name_space, std::function<void(messages::Message)> reply,
                 std::function<messages::Message(const cache::Records&)> work) const {
    asio::post(threads,
               [store = store_, name_space = std::move(name_space), reply = std::move(reply), work = std::move(work)] {
                 messages::Message answer;
                 try {
                   answer = work(store->records(name_space));
                 } catch (const std::exception& error) {
                   messages::Failed failed = failure_of(to_error(error));
                   if (failed.kind == ir::ErrorKind::unavailable) failed.message = store->failure_text(failed.message);
                   answer = messages::Message::of(failed);
                 }
                 reply(std::move(answer));
               });
  }

  caf::actor_system& system_;
  JobsSettings settings_;
  std::shared_ptr<const cache::OpenStore> store_;
  std::shared_ptr<asio::thread_pool> threads_;
  CacheActor cache_;
  /// Listing a large store takes seconds, and must not hold up lookups.
  asio::thread_pool admin_thread_{1};
  /// Nor must a cluster that fetches large code.
  asio::thread_pool piece_threads_{store_threads};
};

}  // namespace

std::unique_ptr<Jobs> start_jobs(caf::actor_system& system, const JobsSettings& settings) {
  return std::make_unique<CachedJobs>(system, settings);
}

}  // namespace fxfarm::actors
