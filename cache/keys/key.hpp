// Cache keys. docs/cache.md says what is in one and what is not.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/loops/kernel.hpp"
#include "messages/frame.hpp"

namespace fxfarm::cache {

/// What the farm adds to a request.
struct Compiler {
  std::string build;
  /// The C++ passes that the request's options select, in running order.
  std::vector<ir::PassIdentity> passes;
};

struct Key {
  /// Of `fields` and of nothing else, so that two keys can always be told apart in words.
  std::string digest;
  /// 0 for a Python frame, 1 for a graph as the client sent it, 2 for its joint graph.
  std::int32_t level = 1;
  std::vector<messages::KeyField> fields;
  messages::Names names;
};

/// `program` is verified, and takes the place of the request's own, which passes or tracing may have changed.
Key make_key(std::int32_t level, const ir::Program& program, const messages::CompileRequest& request,
             const Compiler& compiler, ir::PreGradTiming timing);

Key frame_key(const messages::FrameRequest& request, const Compiler& compiler);

/// The key of the frames that differ in the same way from the record under `key`.
Key with_difference(Key key, const messages::FrameChecked& checked);
/// The key with a further field for each read.
Key with_reads(Key key, std::span<const messages::Read> reads);
/// Whether one of those two has added the field.
bool is_extension(const messages::KeyField& field);

/// The third level's key.
std::string kernel_key(const ir::Kernel& kernel, ir::Target target, std::string_view build);
/// The symbol that the kernel's object defines. It depends on the key alone, so any library can link that object.
std::string kernel_symbol(std::string_view kernel_key);

/// Digests under which keys that are alike find each other, closest likeness first: of all but the reads if there
/// are any, of the whole graph, of its op names, and of its inputs. For a frame: of its code, and of its name.
std::vector<std::string> families_of(std::span<const messages::KeyField> fields);

}  // namespace fxfarm::cache
