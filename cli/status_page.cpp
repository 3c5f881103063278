#include "cli/status_page.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "cache/entries/requests.hpp"
#include "cli/status_text.hpp"

namespace fxfarm::cli {
namespace {

using actors::Minute;
using Rows = std::vector<std::vector<std::string>>;

/// Enough for `fxfarm explain`.
constexpr std::size_t shown_key_digits = 12;

constexpr std::string_view head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="refresh" content="5"><link rel="icon" href="data:,"><title>fxfarm status</title>
<style>
:root { color-scheme: light dark; --line: #8884; --accent: #2f7de1 }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin: 0 } h2 { font-size: 1.05rem; margin: 2rem 0 .5rem } small, th, .none { opacity: .7 }
.cards { display: flex; flex-wrap: wrap; gap: .75rem; margin-top: 1rem }
.cards > * { flex: 1 1 8rem; margin: 0; padding: .6rem .8rem; border: 1px solid var(--line); border-radius: 6px }
.cards > figure { flex-basis: 14rem } .cards b { display: block; font-size: 1.6rem }
svg { display: block; width: 100%; height: 4.5rem; fill: var(--accent); border-bottom: 1px solid var(--line) }
.alert { padding: .6rem .8rem; border: 1px solid #d33; border-radius: 6px; background: #d332 }
table { width: 100%; border-collapse: collapse }
th, td { padding: .3rem 1rem .3rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line) }
td { white-space: nowrap } td:last-child { white-space: pre-line; overflow-wrap: anywhere; width: 100% }
</style>
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

std::string table(std::string_view title, const std::vector<std::string_view>& columns, const Rows& rows) {
  if (rows.empty()) return fmt::format("<h2>{}</h2><p class=none>None.</p>\n", title);
  std::string html = fmt::format("<h2>{}</h2><table><tr><th>{}\n", title, fmt::join(columns, "<th>"));
  for (const auto& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) html += "<td>" + escaped(cell);
    html += '\n';
  }
  return html + "</table>\n";
}

double ratio(double part, std::int64_t whole) { return whole > 0 ? part / static_cast<double>(whole) : 0; }

std::string cards(const messages::Status& status) {
  const auto card = [](std::string_view name, const auto& value) {
    return fmt::format("<p><small>{}</small><b>{}</b></p>", name, value);
  };
  const std::int64_t spared = status.hits + status.joined;
  const double hit_rate = ratio(static_cast<double>(spared), spared + status.compiles);
  return "<div class=cards>" + card("Workers", status.workers.size()) + card("Open jobs", status.open_jobs) +
         card("Queued tasks", status.queued_tasks) + card("Compiles", status.compiles) +
         card("Hit rate", fmt::format("{:.0f}%", 100 * hit_rate)) +
         card("Time saved", duration_text(status.seconds_saved)) + card("Failures", status.failures) + "</div>\n";
}

std::string store_alert(const messages::StoreStatus& store, bool with_cause) {
  if (store.up) return {};
  return fmt::format("<p class=alert role=alert><b>The cache is down.</b> Compiles go on without it.<br>{}</p>\n",
                     with_cause ? escaped(store.failure) : "");
}

/// A bar a minute, with the present one at the right edge. The scale ends at `top`, or else at the peak.
std::string chart(std::string_view title, std::string_view unit, const std::deque<Minute>& minutes,
                  double (*value_of)(const Minute&), std::optional<double> top = {}) {
  double peak = 0;
  for (const Minute& minute : minutes) peak = std::max(peak, value_of(minute));
  std::string bars;
  std::size_t x = actors::Activity::kept_minutes - minutes.size();
  for (const Minute& minute : minutes) {
    const double height = peak > 0 ? value_of(minute) / top.value_or(peak) : 0;
    bars += fmt::format(R"(<rect x="{}" y="{:.3f}" width=".8" height="{:.3f}"><title>{:.0f}{}</title></rect>)", x++,
                        1 - height, height, value_of(minute), unit);
  }
  return fmt::format(
      R"(<figure><figcaption>{0} <small>peak {1:.0f}{2}</small></figcaption>)"
      R"(<svg role="img" aria-label="{0}" viewBox="0 0 {3} 1" preserveAspectRatio="none">{4}</svg></figure>)",
      title, peak, unit, actors::Activity::kept_minutes, bars);
}

std::string charts(const std::deque<Minute>& minutes) {
  return "<h2>The last hour, by the minute</h2><div class=cards>" +
         chart("Jobs done", "", minutes, [](const Minute& m) { return static_cast<double>(m.jobs); }) +
         chart(
             "Hit rate", "%", minutes,
             [](const Minute& m) { return ratio(100 * static_cast<double>(m.spared), m.jobs); }, 100) +
         chart("Mean latency", " ms", minutes, [](const Minute& m) { return ratio(1000 * m.seconds, m.jobs); }) +
         chart("Longest queue", "", minutes, [](const Minute& m) { return static_cast<double>(m.longest_queue); }) +
         "</div>\n";
}

std::string in_words(const std::string& reason) {
  switch (ir::enum_named<cache::Cause>(reason).value_or(cache::Cause::cold)) {
    case cache::Cause::changed: return "A similar graph is cached, but something in the key differs";
    case cache::Cause::guards: return "The graph is cached, but not for these sizes";
    case cache::Cause::damaged: return "The entry was damaged, or signed with another key";
    case cache::Cause::evicted: return "The entry was evicted or removed";
    case cache::Cause::audit: return "An audit found that the entry differs from a fresh compile";
    default: return "No similar graph is cached";
  }
}

Rows commonest_first(const std::map<std::string, std::int64_t>& counts) {
  std::multimap<std::int64_t, std::string, std::greater<>> sorted;
  for (const auto& [reason, count] : counts) sorted.emplace(count, reason);
  Rows rows;
  for (const auto& [count, reason] : sorted) rows.push_back({std::to_string(count), reason, in_words(reason)});
  return rows;
}

Rows job_rows(const std::deque<actors::FinishedJob>& jobs) {
  Rows rows;
  for (const actors::FinishedJob& job : jobs) {
    rows.push_back({fmt::format("{:%T}", fmt::gmtime(job.ended)), job.id, job.name_space, job.outcome,
                    fmt::format("{:.1f} ms", 1000 * job.seconds), job.key.substr(0, shown_key_digits),
                    job.label + (job.label.empty() || job.reason.empty() ? "" : "\n") + job.reason});
  }
  return rows;
}

std::string summary(const actors::Overview& overview, bool with_names) {
  const messages::Status& status = overview.status;
  return fmt::format("{}<h1>fxfarm</h1><small>build {}, up {} s{}</small>\n", head, status.build, status.uptime_seconds,
                     status.draining ? ", draining" : "") +
         store_alert(status.store, with_names) + cards(status) + charts(overview.history.minutes) +
         table("Reasons for a miss", {"Jobs", "Reason", ""}, commonest_first(overview.miss_reasons));
}

}  // namespace

std::string counts_page(const actors::Overview& overview) {
  return summary(overview, false) +
         "<p><a href=details>Namespaces, workers and recent compiles</a> need credentials.</p>\n";
}

std::string status_page(const actors::Overview& overview) {
  return summary(overview, true) +
         table("Compile time saved", {"Hits", "Joined", "Saved", "Namespace"}, savings_rows(overview.status)) +
         table("Workers", {"Worker", "State", "Tasks", "Roles"}, worker_rows(overview.status)) +
         table("Recent compiles", {"UTC", "Job", "Namespace", "Outcome", "Time", "Key", "Function and reason"},
               job_rows(overview.history.jobs));
}

}  // namespace fxfarm::cli
