// The options that the compiler's stages and the cache heed. messages/options.hpp has the rest, and the table of all.
#pragma once

#include <string>
#include <vector>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(PreGradTiming, default_, early, late);
FXFARM_ENUM(Tracer, auto_, native, client);
FXFARM_ENUM(CacheMode, on, read_only, off);

struct Options {
  PreGradTiming pre_grad_pass_timing = PreGradTiming::default_;
  Tracer tracer = Tracer::auto_;
  CacheMode cache = CacheMode::on;
  std::string cache_tag;
  std::vector<std::string> disable_passes;
  std::vector<std::string> farm_passes;
  bool frozen = false;
  bool audit = false;
  FXFARM_FIELDS(Options, pre_grad_pass_timing, tracer, cache, cache_tag, disable_passes, farm_passes, frozen, audit);
};

}  // namespace fxfarm::ir
