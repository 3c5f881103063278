// All that a user can set for a compile. Each option is declared once, in the table, as affecting the artifact or not.
#pragma once

#include <span>

#include "ir/options.hpp"

namespace fxfarm::messages {

FXFARM_ENUM(Builder, auto_, native, inductor);

/// The compiler's stages heed none of those that it adds.
struct Options : ir::Options {
  std::vector<std::string> url;
  std::string key_file;
  bool strict = false;
  std::vector<std::string> plugins;
  bool background = false;
  std::string report_dir;
  std::string request_dir;
  bool skip_dynamo = true;
  Builder compiler = Builder::auto_;
  FXFARM_FIELDS(Options, url, key_file, pre_grad_pass_timing, tracer, cache, cache_tag, disable_passes, farm_passes,
                frozen, audit, strict, plugins, background, report_dir, request_dir, skip_dynamo, compiler);
};

FXFARM_ENUM(OptionKind, text, list, choice, switch_);

struct OptionInfo {
  std::string name;
  OptionKind kind = OptionKind::text;
  /// As users write them, the default first.
  std::vector<std::string> choices;
  /// Whether it is in the cache key.
  bool affects_artifact = false;
  std::string help;
  FXFARM_FIELDS(OptionInfo, name, kind, choices, affects_artifact, help);
};

std::span<const OptionInfo> option_table();
/// Sets an option from text, as a variable or flag holds it. An unknown name or value is a `usage` error.
void set_option(Options& options, std::string_view name, std::string_view text);
/// The option's value as canonical text, which `set_option` reads back.
std::string option_text(const Options& options, std::string_view name);

}  // namespace fxfarm::messages
