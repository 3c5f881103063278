#include "cli/status_text.hpp"

#include <fmt/format.h>

#include "cli/json.hpp"

namespace fxfarm::cli {
namespace {

constexpr std::size_t shown_build_digits = 12;

/// A worker's own words must not drive the reader's terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return text;
}

std::string row(const messages::WorkerReport& worker, const std::string& build) {
  std::vector<std::string> abilities;
  for (const ir::Stage role : worker.roles) abilities.emplace_back(ir::name_of(role));
  if (abilities.size() == ir::spellings_of<ir::Stage>.size()) abilities = {"all"};
  for (const ir::PassIdentity& pass : worker.plugins) abilities.push_back("+" + pass.name);

  std::string state = worker.running ? std::string(ir::name_of(*worker.running)) : "idle";
  if (worker.draining) state = "draining";
  if (worker.build != build) state = "build " + worker.build.substr(0, shown_build_digits);
  return printable(fmt::format("{:<32} {:<18} {:>7}  {}", fmt::format("{}:{}", worker.host, worker.pid), state,
                               worker.tasks_done, fmt::join(abilities, " "))) +
         '\n';
}

}  // namespace

std::string status_table(const messages::Status& status) {
  std::string text = fmt::format("coordinator  pid {}, build {}, up {} s{}\n", status.pid,
                                 printable(status.build.substr(0, shown_build_digits)), status.uptime_seconds,
                                 status.draining ? ", draining" : "");
  text += fmt::format("jobs         {} compiled, {} hit, {} joined, {} failed, {} open\n", status.compiles, status.hits,
                      status.joined, status.failures, status.open_jobs);
  text += fmt::format("workers      {}, with {} tasks queued\n", status.workers.size(), status.queued_tasks);
  if (status.workers.empty() && status.workers_of_other_builds.empty()) return text;
  text += fmt::format("\n{:<32} {:<18} {:>7}  {}\n", "WORKER", "STATE", "TASKS", "ROLES");
  for (const auto& worker : status.workers) text += row(worker, status.build);
  for (const auto& worker : status.workers_of_other_builds) text += row(worker, status.build);
  return text;
}

std::string status_json(const messages::Status& status) { return json_text(status); }

}  // namespace fxfarm::cli
