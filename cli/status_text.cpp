#include "cli/status_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/json.hpp"

namespace fxfarm::cli {
namespace {

constexpr std::size_t shown_build_digits = 12;

/// A worker's own words must not drive the reader's terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return text;
}

std::vector<std::string> row(const messages::WorkerReport& worker, const std::string& build) {
  std::vector<std::string> abilities;
  for (const ir::Stage role : worker.roles) abilities.emplace_back(ir::name_of(role));
  if (abilities.size() == ir::spellings_of<ir::Stage>.size()) abilities = {"all"};
  for (const ir::PassIdentity& pass : worker.plugins) abilities.push_back("+" + pass.name);

  std::string state = worker.running ? std::string(ir::name_of(*worker.running)) : "idle";
  if (worker.draining) state = "draining";
  // The containers' health checks look for this word.
  if (worker.build != build) state = "build " + worker.build.substr(0, shown_build_digits);
  return {fmt::format("{}:{}", worker.host, worker.pid), state, std::to_string(worker.tasks_done),
          fmt::to_string(fmt::join(abilities, " "))};
}

std::string store_text(const messages::StoreStatus& store) {
  return printable(store.up ? "up, at " + store.location : "DOWN: " + store.failure);
}

std::string savings_table(const messages::Status& status) {
  auto rows = savings_rows(status);
  if (rows.empty()) return {};
  rows.insert(rows.begin(), {"HITS", "JOINED", "SAVED", "NAMESPACE"});
  std::string text;
  for (const auto& cells : rows) {
    text += '\n' + printable(fmt::format("{:<32} {:>9} {:>9} {:>10}", cells[3], cells[0], cells[1], cells[2]));
  }
  return text + '\n';
}

std::string worker_table(const messages::Status& status) {
  auto rows = worker_rows(status);
  if (rows.empty()) return {};
  rows.insert(rows.begin(), {"WORKER", "STATE", "TASKS", "ROLES"});
  std::string text;
  for (const auto& cells : rows) {
    text += '\n' + printable(fmt::format("{:<32} {:<18} {:>7}  {}", cells[0], cells[1], cells[2], cells[3]));
  }
  return text + '\n';
}

}  // namespace

std::string duration_text(double seconds) {
  constexpr double minute = 60;
  constexpr double hour = 60 * minute;
  if (seconds < 1) return fmt::format("{:.0f} ms", 1000 * seconds);
  if (seconds < minute) return fmt::format("{:.1f} s", seconds);
  return seconds < hour ? fmt::format("{:.1f} min", seconds / minute) : fmt::format("{:.1f} h", seconds / hour);
}

std::vector<std::vector<std::string>> savings_rows(const messages::Status& status) {
  std::multimap<double, std::string, std::greater<>> sorted;
  for (const auto& [name, saved] : status.namespaces) sorted.emplace(saved.seconds_saved, name);
  std::vector<std::vector<std::string>> rows;
  for (const auto& [seconds, name] : sorted) {
    const messages::Savings& saved = status.namespaces.at(name);
    rows.push_back({std::to_string(saved.hits), std::to_string(saved.joined), duration_text(seconds), name});
  }
  return rows;
}

std::vector<std::vector<std::string>> worker_rows(const messages::Status& status) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& worker : status.workers) rows.push_back(row(worker, status.build));
  for (const auto& worker : status.workers_of_other_builds) rows.push_back(row(worker, status.build));
  return rows;
}

std::string status_table(const messages::Status& status) {
  std::string text = fmt::format("coordinator  pid {}, build {}, up {} s{}\n", status.pid,
                                 printable(status.build.substr(0, shown_build_digits)), status.uptime_seconds,
                                 status.draining ? ", draining" : "");
  text += fmt::format("jobs         {} compiled, {} hit, {} joined, {} failed, {} open\n", status.compiles, status.hits,
                      status.joined, status.failures, status.open_jobs);
  text += fmt::format("workers      {}, with {} tasks queued\n", status.workers.size(), status.queued_tasks);
  text += fmt::format("cache        {}\n", store_text(status.store));
  text += fmt::format("saved        {} of compiling\n", duration_text(status.seconds_saved));
  return text + savings_table(status) + worker_table(status);
}

std::string status_json(const messages::Status& status) { return json_text(status); }

}  // namespace fxfarm::cli
