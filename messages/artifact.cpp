#include "messages/artifact.hpp"

#include <fmt/format.h>

#include "messages/codec.hpp"

namespace fxfarm::messages {
namespace {

struct Version {
  std::int64_t version = first_artifact_version;
  FXFARM_FIELDS(Version, version);
};

struct VersionedArtifact : ir::Artifact {
  std::int64_t version = first_artifact_version;

  template <class Visit>
  static void each_field(Visit&& visit) {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    visit(std::string_view("version"), &VersionedArtifact::version);
    ir::Artifact::each_field(visit);
  }
};

void check_version(std::int64_t version) {
  if (version == artifact_version) return;
  throw ir::Error(ir::ErrorKind::refused, fmt::format("the artifact has version {}, and this fxfarm runs version {}",
                                                      version, artifact_version));
}

std::optional<std::int64_t> version_in(std::string_view bytes) try {
  return decode<Version>(bytes).version;
} catch (const ir::Error&) {
  return std::nullopt;
}

VersionedArtifact read(std::string_view bytes) try {
  return decode<VersionedArtifact>(bytes, UnknownFields::reject);
} catch (const ir::Error& error) {
  if (const auto version = version_in(bytes)) check_version(*version);  // It says more than the first strange field.
  throw ir::Error(ir::ErrorKind::refused,
                  fmt::format("this fxfarm does not understand the artifact: {}", error.what()));
}

}  // namespace

std::string encode_artifact(ir::Artifact artifact) {
  return encode(VersionedArtifact{std::move(artifact), artifact_version});
}

ir::Artifact decode_artifact(std::string_view bytes) {
  VersionedArtifact artifact = read(bytes);
  check_version(artifact.version);
  return std::move(static_cast<ir::Artifact&>(artifact));
}

}  // namespace fxfarm::messages
