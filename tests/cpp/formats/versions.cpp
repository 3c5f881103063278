// No struct of a format changes without its version. layouts/ has a file for each version, which is never edited.
#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>

#include "formats/layout.hpp"
#include "host/user_files.hpp"
#include "ir/loops/kernel_abi.hpp"
#include "ir/text/syntax.hpp"
#include "messages/artifact.hpp"
#include "messages/build.hpp"
#include "messages/cache_admin.hpp"
#include "messages/envelope.hpp"
#include "messages/farm.hpp"
#include "messages/frame.hpp"
#include "messages/saved.hpp"

namespace fxfarm::testing {
namespace {

namespace fs = std::filesystem;
using namespace messages;

const fs::path checkout = CHECKOUT;
/// A comparison with it prints the lines that are too many.
const Lines none;

Lines lines_in(const fs::path& file) {
  Lines lines;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) lines.insert(line);
  return lines;
}

fs::path file_of(std::string_view format, std::int64_t version) {
  return checkout / "tests/cpp/formats/layouts" / fmt::format("{}-{}.txt", format, version);
}

Lines only_in(const Lines& lines, const Lines& other) {
  Lines rest;
  std::ranges::set_difference(lines, other, std::inserter(rest, rest.end()));
  return rest;
}

void check_is_unchanged(std::string_view format, std::int64_t version, const Lines& now) {
  const fs::path file = file_of(format, version);
  if (!fs::exists(file)) {
    std::ofstream(file) << fmt::format("{}\n", fmt::join(now, "\n"));
    FAIL("This version had no layout. It is now in " << file << ": commit that.");
  }
  INFO("The " << format << " format has changed, so raise its version from " << version << ".");
  CHECK(only_in(now, lines_in(file)) == none);
  CHECK(only_in(lines_in(file), now) == none);
}

void check_still_reads(std::string_view format, std::int64_t oldest, std::int64_t newest, const Lines& now) {
  for (std::int64_t version = oldest; version <= newest; ++version) {
    INFO("Version " << version << " of the " << format << " format has these, and would now be misread.");
    const Lines then = lines_in(file_of(format, version));
    REQUIRE_FALSE(then.empty());
    CHECK(only_in(then, now) == none);
  }
}

Lines artifact_layout() {
  using ir::KernelContext;
  Lines lines = Layout::of<ir::Artifact>();
  lines.insert(
      fmt::format("KernelContext: {} bytes, parallel_for at {}, scratch at {}, threads at {}, extensions at {}",
                  sizeof(KernelContext), offsetof(KernelContext, parallel_for), offsetof(KernelContext, scratch),
                  offsetof(KernelContext, threads), offsetof(KernelContext, extensions)));
  lines.insert(fmt::format("scratch_areas = {}", ir::scratch_areas));
  lines.insert(fmt::format("buffer_alignment = {}", ir::buffer_alignment));
  return lines;
}

/// Without the tasks, which pass only between programs of one build.
Lines protocol_layout() {
  return Layout::of<Header, Hello, Welcome, Retry, Draining, WorkerStatus, StatusRequest, Status, StopRequest,
                    CompileRequest, CheckReads, ReadsChecked, RunPasses, PassesDone, Trace, Traced, Heartbeat, Compiled,
                    Failed, FrameRequest, CheckFrame, FrameChecked, TraceFrame, FrameTraced, FrameDone, CacheQuery,
                    CacheAnswer, Build, Built, KeepPiece, PieceId, Piece>();
}

Lines records_layout() { return Layout::of<Entry, Description, KeyList, BundledRecord>(); }
Lines request_layout() { return Layout::of<SavedVersion, SavedRequest, RunPasses, Trace>(); }

TEST_CASE("an artifact is as its version says") { check_is_unchanged("artifact", artifact_version, artifact_layout()); }

TEST_CASE("messages are as their version says, and older ones mean the same") {
  check_is_unchanged("protocol", protocol_version, protocol_layout());
  check_still_reads("protocol", oldest_protocol_version, protocol_version, protocol_layout());
}

TEST_CASE("cache records are as their version says, and older ones mean the same") {
  check_is_unchanged("records", stored_version, records_layout());
  check_still_reads("records", 1, stored_version, records_layout());
}

TEST_CASE("saved requests are as their version says, and older ones mean the same") {
  check_is_unchanged("request", saved_request_version, request_layout());
  check_still_reads("request", 1, saved_request_version, request_layout());
}

// The parser refuses a word that it does not know, so an addition needs no version.
TEST_CASE("the text form still has all that it had") {
  check_still_reads("text", 1, ir::text_version, Layout::of<ir::Program>());
}

TEST_CASE("each message and record is in a layout") {
  Lines known = protocol_layout();
  known.merge(records_layout());
  known.merge(request_layout());
  known.emplace(OptionInfo::type_name);  // It goes only from the extension to its own Python package.
  constexpr std::string_view declaration = "  FXFARM_FIELDS(";
  for (const fs::directory_entry& entry : fs::directory_iterator(checkout / "messages")) {
    const fs::path& file = entry.path();
    if (file.extension() != ".hpp" || file.stem() == "task") continue;
    for (const std::string& line : lines_in(file)) {
      if (!line.starts_with(declaration)) continue;
      INFO(file << ":" << line);
      CHECK(known.contains(line.substr(declaration.size(), line.find_first_of(",)") - declaration.size())));
    }
  }
}

TEST_CASE("no field of a golden request is skipped") {
  int files = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkout / "tests/formats/golden/requests")) {
    const fs::path& file = entry.path();
    INFO(file);
    const auto saved = decode<SavedRequest>(host::contents_of(file), UnknownFields::reject);
    for (const auto& [stage, question] : saved.questions) {
      CHECK(encode(decode<RunPasses>(question.data, UnknownFields::reject)) == question.data);
    }
    ++files;
  }
  CHECK(files > 0);
}

}  // namespace
}  // namespace fxfarm::testing
