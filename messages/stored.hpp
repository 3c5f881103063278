// The records in a cache store. docs/cache.md describes them and the envelope that each lies in.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/client.hpp"

namespace fxfarm::messages {

/// Changes with the envelope and with any record below. A record of a later version is a miss.
inline constexpr std::uint8_t stored_version = 2;

/// One named part of a key, such as "input 0", "size", "[8, 64]".
struct KeyField {
  std::string subject;
  std::string name;
  std::string value;
  /// The value is a digest or a UUID, so a difference is told as "changed".
  bool opaque = false;
  FXFARM_FIELDS(KeyField, subject, name, value, opaque);
};

/// What a Python pass left, for `audit` to compare.
struct PassDigest {
  ir::Stage stage = ir::Stage::post_grad;
  std::string name;
  std::string digest;
  FXFARM_FIELDS(PassDigest, stage, name, digest);
};

/// Names the code of one graph at level 1.
struct GraphLink {
  std::string key;
  std::string artifact;
  FXFARM_FIELDS(GraphLink, key, artifact);
};

/// The outcome of one compile, for the sizes that its ranges and guards allow. It has one of `artifact`, `failure`,
/// `opaque`, `checks` and `uncacheable`.
struct Variant {
  std::vector<ir::Symbol> symbols;
  std::vector<ir::Expr> guards;
  /// The id of the artifact's record.
  std::string artifact;
  std::optional<Failed> failure;
  /// What a late pre-grad pass added that hides behaviour in Python. The artifact is at the second level.
  std::optional<std::string> opaque;
  std::int64_t artifact_bytes = 0;
  std::int32_t kernels = 0;
  std::vector<PassDigest> passes;
  /// What the passes read next, without digests. The outcome is under the key that has the client's digests added.
  std::vector<Read> checks;
  /// The keys of the `checks` that lead here.
  std::vector<std::string> via;
  /// As `Manifest::incomplete`. Each job compiles by itself, and need not wait for another.
  std::optional<std::string> uncacheable;
  /// How long it took to compile, which is what each use saves.
  double seconds = 0;
  /// At level 0, where `artifact` is the client's record of a frame: the graphs that the frame calls.
  std::vector<GraphLink> graphs;
  /// The ids of further records of the kind `artifact`, which hold the rest of what a client has built.
  std::vector<std::string> pieces;
  FXFARM_FIELDS(Variant, symbols, guards, artifact, failure, opaque, artifact_bytes, kernels, passes, checks, via,
                uncacheable, seconds, graphs, pieces);

  std::vector<std::string> records() const {
    std::vector<std::string> ids = pieces;
    if (!artifact.empty()) ids.push_back(artifact);
    return ids;
  }
};

struct Entry {
  std::int32_t level = 1;
  /// The graph in a few words, for listings.
  std::string summary;
  /// When the newest variant was stored, in seconds since 1970.
  std::int64_t stored_at = 0;
  /// Newest first.
  std::vector<Variant> variants;
  /// As `Names::label`, of the request that stored the newest variant.
  std::string label;
  FXFARM_FIELDS(Entry, level, summary, stored_at, variants, label);
};

struct OpDescription {
  std::string op;
  std::string arguments;
  std::string hints;
  /// "file:line", without a directory. It is in no key.
  std::string source;
  FXFARM_FIELDS(OpDescription, op, arguments, hints, source);
};

/// What a client calls its graph. They are in no key, and hold no directory.
struct Names {
  /// Such as "Net.forward (net.py:12)".
  std::string label;
  /// By the subject of their fields: for "input 3", say, "encoder.0.weight".
  std::map<std::string, std::string> inputs;
  /// As in `CompileRequest`.
  std::string traced_because;
  FXFARM_FIELDS(Names, label, inputs, traced_because);
};

/// A key in words, for `explain`.
struct Description {
  std::vector<KeyField> fields;
  std::vector<OpDescription> ops;
  /// Why it last missed, if that was for more than being a new key.
  std::optional<std::string> cause;
  Names names;
  FXFARM_FIELDS(Description, fields, ops, cause, names);
};

/// Keys that are alike in some way, newest first.
struct KeyList {
  std::vector<std::string> keys;
  FXFARM_FIELDS(KeyList, keys);
};

struct BundledRecord {
  std::string kind;
  std::string id;
  ir::Bytes content;
  FXFARM_FIELDS(BundledRecord, kind, id, content);
};

}  // namespace fxfarm::messages
