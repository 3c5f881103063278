// The protocol of every actor that a job meets. Messages pass between actors as they are, without being encoded.
#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/error.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>
#include <string>

#include "messages/build.hpp"
#include "messages/frame.hpp"
#include "messages/task.hpp"

namespace fxfarm::actors {

/// A failed request is answered with one of these errors, which keep the kind and the text.
caf::error to_error(ir::ErrorKind kind, std::string message);
/// Keeps the kind of an `ir::Error`. Any other exception is `internal`.
caf::error to_error(const std::exception& exception);
/// Reads CAF's own errors too: a dead receiver or a time-out is `unavailable`.
messages::Failed failure_of(const caf::error& error);

/// One compile, or one lookup of a frame. It is sent an exit message once it has answered, or when nobody waits for it
/// any more.
using JobActor = caf::typed_actor<
    // The program is verified and within the limits.
    caf::replies_to<messages::CompileRequest>::with<messages::Compiled>,
    caf::replies_to<messages::FrameRequest>::with<messages::FrameDone>>;

/// A job's client. Requests need no time-out: if the client is lost or the job overruns, the job is told to exit.
using ClientActor = caf::typed_actor<
    // Programs in answers are verified. A client's `Failed` arrives as an error of its kind.
    caf::replies_to<messages::RunPasses>::with<messages::PassesDone>,
    caf::replies_to<messages::Trace>::with<messages::Traced>, caf::replies_to<messages::Build>::with<messages::Built>,
    caf::replies_to<messages::CheckReads>::with<messages::ReadsChecked>,
    caf::replies_to<messages::CheckFrame>::with<messages::FrameChecked>,
    caf::replies_to<messages::TraceFrame>::with<messages::FrameTraced>,
    // Sets what the heartbeats say that the job waits for.
    caf::reacts_to<messages::Heartbeat>>;

/// A job's way to the workers. It queues and retries, and what is still open when the job ends is cancelled.
using WorkersActor = caf::typed_actor<
    // Runs the whole range, on several workers if roles demand it.
    caf::replies_to<messages::StageTask>::with<messages::StageResult>,
    // Takes all of a job's missing kernels at once, and spreads them over the workers.
    caf::replies_to<messages::CodegenTask>::with<messages::CodegenResult>,
    caf::replies_to<messages::LinkTask>::with<messages::LinkResult>>;

}  // namespace fxfarm::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::CompileRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Compiled)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::RunPasses)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::PassesDone)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Trace)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Traced)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Build)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Built)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::CheckReads)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::ReadsChecked)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::FrameRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::CheckFrame)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::FrameChecked)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::TraceFrame)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::FrameTraced)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::FrameDone)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Heartbeat)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::StageTask)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::StageResult)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::CodegenTask)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::CodegenResult)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::LinkTask)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::LinkResult)
