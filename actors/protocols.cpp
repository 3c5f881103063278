#include "actors/protocols.hpp"

#include <caf/deep_to_string.hpp>
#include <caf/make_message.hpp>

namespace fxfarm::actors {
namespace {

constexpr caf::atom_value category = caf::atom("fxfarm");

}  // namespace

// CAF takes the code zero for "no error".
caf::error to_error(ir::ErrorKind kind, std::string message) {
  return {static_cast<std::uint8_t>(static_cast<int>(kind) + 1), category, caf::make_message(std::move(message))};
}

caf::error to_error(const std::exception& exception) {
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return to_error(ir::ErrorKind::limit, "the coordinator ran out of memory");
  }
  const auto* error = dynamic_cast<const ir::Error*>(&exception);
  return to_error(error != nullptr ? error->kind() : ir::ErrorKind::internal, exception.what());
}

messages::Failed failure_of(const caf::error& error) {
  if (error && error.category() == category) {
    return {static_cast<ir::ErrorKind>(error.code() - 1), error.context().get_as<std::string>(0)};
  }
  return {ir::ErrorKind::unavailable, "an actor of the farm gave no answer: " + caf::to_string(error)};
}

}  // namespace fxfarm::actors
