#include "actors/coordinator/activity.hpp"

namespace fxfarm::actors {
namespace {

constexpr std::size_t kept_jobs = 25;
constexpr std::size_t kept_text_bytes = 300;
constexpr std::int64_t ticks_a_minute = 60;

}  // namespace

void Activity::record(FinishedJob job) {
  for (std::string* text : {&job.label, &job.reason}) *text = text->substr(0, kept_text_bytes);
  const std::scoped_lock lock(mutex_);
  if (job.outcome != "failed") {
    Minute& now = history_.minutes.back();
    ++now.jobs;
    now.spared += job.outcome == "hit" || job.outcome == "joined" ? 1 : 0;
    now.seconds += job.seconds;
    messages::Savings& saved = savings_[job.name_space];
    saved.hits += job.outcome == "hit" ? 1 : 0;
    saved.joined += job.outcome == "joined" ? 1 : 0;
    saved.seconds_saved += job.seconds_saved;
  }
  history_.jobs.push_front(std::move(job));
  if (history_.jobs.size() > kept_jobs) history_.jobs.pop_back();
}

void Activity::tick(std::int64_t queued_tasks) {
  const std::scoped_lock lock(mutex_);
  if (++ticks_ % ticks_a_minute == 0) history_.minutes.emplace_back();
  if (history_.minutes.size() > kept_minutes) history_.minutes.pop_front();
  history_.minutes.back().longest_queue = std::max(history_.minutes.back().longest_queue, queued_tasks);
}

History Activity::history() const {
  const std::scoped_lock lock(mutex_);
  return history_;
}

std::map<std::string, messages::Savings> Activity::savings() const {
  const std::scoped_lock lock(mutex_);
  return savings_;
}

}  // namespace fxfarm::actors
