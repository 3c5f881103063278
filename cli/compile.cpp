// `fxfarm compile`: fills the cache from saved requests and text IR, and reproduces a failed compile.
#include <fmt/format.h>
#include <unistd.h>

#include <deque>

#include "cli/assembly.hpp"
#include "cli/farm_choice.hpp"
#include "cli/input.hpp"
#include "cli/json.hpp"
#include "host/user_files.hpp"
#include "ir/text/file.hpp"
#include "messages/artifact.hpp"
#include "messages/saved.hpp"

namespace fxfarm::cli {
namespace {

using messages::Message;
using messages::SavedRequest;

/// Enough open jobs to keep a farm's workers busy, and few enough to stay within a client's share of its queue.
constexpr std::size_t jobs_at_once = 16;
constexpr std::chrono::milliseconds poll_interval{5};
constexpr std::size_t bar_width = 30;

struct Flags {
  std::vector<std::string> files;
  std::string target;
  std::string emit;
  std::vector<std::string> options;
  std::vector<std::string> plugins;
  FarmChoice farm;
  bool json = false;
};

struct Result {
  std::string file;
  std::optional<messages::CacheResult> cache;
  std::optional<std::string> key;
  std::int32_t kernels_built = 0;
  std::int32_t kernels_reused = 0;
  std::optional<std::string> error;
  FXFARM_FIELDS(Result, file, cache, key, kernels_built, kernels_reused, error);
};

/// A short msgpack map starts with a byte that cannot start UTF-8 text.
bool is_saved_request(std::string_view contents) {
  return !contents.empty() && (static_cast<unsigned char>(contents.front()) & 0xf0U) == 0x80U;
}

messages::Options options_from_variables() {
  messages::Options options;
  for (const messages::OptionInfo& option : messages::option_table()) {
    if (option.affects_artifact) set_from_variable(options, option.name);
  }
  return options;
}

SavedRequest read_request(const std::string& file, const std::string& target) {
  const std::string contents = read_input(file);
  if (!is_saved_request(contents)) {
    SavedRequest saved{.request = {.program = ir::read_program(host::plain_text(contents), file),
                                   .target = target.empty() ? ir::host_target() : ir::parse_target(target)}};
    saved.request.state.inputs.resize(saved.request.program.graph.inputs.size());
    saved.request.options = options_from_variables();
    saved.request.label = file;
    return saved;
  }
  const std::int64_t version = messages::decode<messages::SavedVersion>(contents).fxfarm_request;
  if (version < 1 || version > messages::saved_request_version) {
    throw ir::Error(ir::ErrorKind::invalid,
                    fmt::format("it is a saved request of version {}, and this program reads 1 to {}", version,
                                messages::saved_request_version));
  }
  return messages::decode<SavedRequest>(contents);
}

/// The parser of flags splits at commas, so an item without "=" continues the list before it.
void override_settings(messages::CompileRequest& request, const Flags& flags) {
  request.options.cache = ir::CacheMode::on;  // Whoever saved it may only have been reading the cache.
  if (!flags.target.empty()) request.target = ir::parse_target(flags.target);
  for (std::size_t i = 0; i < flags.options.size();) {
    std::string option = flags.options[i++];
    while (i < flags.options.size() && flags.options[i].find('=') == std::string::npos)
      option += ',' + flags.options[i++];
    const std::size_t equals = option.find('=');
    if (equals == std::string::npos) throw ir::Error(ir::ErrorKind::usage, "--option takes NAME=VALUE, not " + option);
    messages::set_option(request.options, option.substr(0, equals), option.substr(equals + 1));
  }
  if (request.is_for_inductor()) {
    throw ir::Error(ir::ErrorKind::usage, "the option compiler is 'inductor', which runs only in a Python process");
  }
}

/// What the passes found when the request was saved. What they did not read gets no digest, which matches no client's.
messages::ReadsChecked recorded_reads(const SavedRequest& saved, const messages::CheckReads& question) {
  std::vector<messages::Read> known;
  for (const auto& [stage, done] : saved.passes) std::ranges::copy(done.manifest.reads, std::back_inserter(known));
  if (saved.traced && saved.traced->manifest)
    std::ranges::copy(saved.traced->manifest->reads, std::back_inserter(known));
  messages::ReadsChecked answer;
  for (const messages::Read& read : question.reads) {
    const auto found = std::ranges::find_if(known, [&](const messages::Read& each) { return each.is_of(read); });
    answer.digests.push_back(found == known.end() ? "" : found->digest);
  }
  return answer;
}

/// What the client that saved the request answered. Only its own verdict on the graph may be cached.
Message recorded_answer(const SavedRequest& saved, const Message& question) {
  if (question.is<messages::CheckReads>())
    return Message::of(recorded_reads(saved, question.as<messages::CheckReads>()));
  const bool traces = question.is<messages::Trace>();
  const ir::Stage stage = traces ? ir::Stage::frontend : question.as<messages::RunPasses>().stage;
  const std::string need = traces ? "the client's tracer" : fmt::format("the Python {} passes", ir::name_of(stage));
  const auto refuse = [&](std::string_view why) {
    return Message::of(
        messages::Failed{ir::ErrorKind::unavailable, fmt::format("the compile needs {}, {}", need, why)});
  };
  const auto asked = saved.questions.find(stage);
  if (asked == saved.questions.end()) return refuse("whose result is not in the file");
  // Other options, plug-ins or builds lead to another graph, and the old answer would be cached as theirs.
  if (asked->second.data != question.body)
    return refuse("which saw another graph when the file was saved; save it again");
  if (traces && saved.traced) return Message::of(*saved.traced);
  if (saved.passes.contains(stage)) return Message::of(saved.passes.at(stage));
  return saved.failed ? Message::of(*saved.failed) : refuse("whose result is not in the file");
}

struct OpenJob {
  std::size_t index = 0;
  SavedRequest saved;
  transport::Job job;

  /// Handles a message, if one comes soon. Returns whether the job is over.
  bool advance(Result& result, const std::string& emit) {
    const std::optional<Message> message = job.receive(poll_interval);
    if (!message) return false;
    if (message->is<messages::Compiled>()) {
      const auto compiled = message->as<messages::Compiled>();
      for (const std::string& warning : compiled.warnings) fmt::print(stderr, "{}: {}\n", result.file, warning);
      result = {result.file, compiled.cache, compiled.key, compiled.kernels_built, compiled.kernels_reused};
      if (compiled.cache == messages::CacheResult::bypass && saved.request.options.cache != ir::CacheMode::off) {
        result.error = "it compiles, but is not cached: " + compiled.reason.value_or("");
      }
      if (!emit.empty()) write_assembly(compiled.artifact.data, emit);
      return true;
    }
    const Message answer = recorded_answer(saved, *message);
    job.send(answer);
    if (answer.is<messages::Failed>()) result.error = answer.as<messages::Failed>().message;
    return result.error.has_value();
  }
};

void show_progress(std::size_t done, std::size_t all) {
  if (all < 2 || isatty(STDERR_FILENO) == 0) return;
  const std::string bar = fmt::format("[{:<{}}] {}/{}", std::string(done * bar_width / all, '#'), bar_width, done, all);
  fmt::print(stderr, "\r\x1b[K{}", done < all ? bar : "");
}

/// One bad file does not stop the others.
std::vector<Result> compile_all(const Flags& flags) {
  const auto connection = flags.farm.connect(flags.plugins);
  std::vector<Result> results;
  std::deque<std::unique_ptr<OpenJob>> open;
  while (results.size() < flags.files.size() || !open.empty()) {
    show_progress(results.size() - open.size(), flags.files.size());
    const bool starts = results.size() < flags.files.size() && open.size() < jobs_at_once;
    Result& result = starts ? results.emplace_back(Result{flags.files[results.size()]}) : results[open.front()->index];
    try {
      if (starts) {
        SavedRequest saved = read_request(result.file, flags.target);
        override_settings(saved.request, flags);
        saved.request.artifact_version = messages::artifact_version;
        saved.request.client = own_client_name();
        transport::Job job = connection->start(Message::of(saved.request));
        open.push_back(std::make_unique<OpenJob>(OpenJob{results.size() - 1, std::move(saved), std::move(job)}));
        continue;
      }
      std::unique_ptr<OpenJob> oldest = std::move(open.front());
      open.pop_front();
      if (!oldest->advance(result, flags.emit)) open.push_back(std::move(oldest));
    } catch (const ir::Error& error) {
      result.error = error.what();
    }
  }
  show_progress(results.size(), results.size());
  return results;
}

void print(const Result& result) {
  if (!result.error) {
    fmt::print("{:6} {:.16} {:3} kernels built, {:3} reused  {}\n", ir::name_of(*result.cache), *result.key,
               result.kernels_built, result.kernels_reused, result.file);
    return;
  }
  const bool names_file = result.error->find(result.file) != std::string::npos;
  fmt::print(stderr, "fxfarm: {}{}\n", names_file ? "" : result.file + ": ", *result.error);
}

int run(const Flags& flags) {
  messages::CompileRequest trial;
  override_settings(trial, flags);  // A bad flag is one error, not one for each file.
  const std::vector<Result> results = compile_all(flags);
  if (flags.json) {
    fmt::print("{}", json_text(results));
  } else {
    std::ranges::for_each(results, print);
  }
  return std::ranges::any_of(results, [](const Result& result) { return result.error.has_value(); }) ? 1 : 0;
}

}  // namespace

Command compile_command() {
  const auto flags = std::make_shared<Flags>();
  Command command{
      .name = "compile",
      .summary = "Fill the cache from saved requests or text IR, or reproduce a failed compile",
      .examples = {"fxfarm compile requests/*.fxreq --target x86-64-v4 --url tcp://farm:7450",
                   "fxfarm compile model.fxreq --target sm_90 --emit kernels",
                   "fxfarm compile failure.fxreq --option disable_passes=cse"},
      .arguments = {{.name = "FILE",
                     .destination = &flags->files,
                     .help = "A request that the option request_dir or a failure saved, or a program in the text IR",
                     .required = true},
                    {"--target", &flags->target,
                     "x86-64-v2, x86-64-v3, x86-64-v4, aarch64, or a GPU from sm_80 on (default: the request's)"},
                    {"--emit", &flags->emit, "Write each kernel's assembly to this folder, as NAME.s or NAME.ptx"},
                    {"--option", &flags->options, "NAME=VALUE, in place of the request's; may be repeated"},
                    {"--plugin", &flags->plugins, "A library of passes for the embedded farm", "FXFARM_PLUGINS"},
                    {"--json", &flags->json, "Print JSON"}},
      .run = [flags] { return run(*flags); }};
  for (Argument& argument : flags->farm.arguments()) command.arguments.push_back(std::move(argument));
  return command;
}

}  // namespace fxfarm::cli
