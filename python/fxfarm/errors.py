"""The errors that fxfarm raises. Their kinds are those of the protocol's `Failed` message."""


class Error(RuntimeError):
    """A compile failed. Unless the option `strict` is set, the graph then goes to Inductor or runs op by op."""

    kind = "internal"


class UsageError(Error, ValueError):
    """A bad option, hint or pass order. No fall-back hides it."""

    kind = "usage"


class PassError(Error):
    """A custom pass raised, is missing, or left an invalid graph. No fall-back hides it."""

    kind = "pass"


class UnsupportedError(Error):
    """The graph is valid, but fxfarm cannot compile it."""

    kind = "unsupported"


class MistracedError(UnsupportedError):
    """AOTAutograd traces the graph, but not to what eager computes. No fall-back may run that trace."""


class SubclassError(UnsupportedError):
    """The graph has a tensor subclass. It is compiled once AOTAutograd has taken that apart."""


class NotOnCpuError(UnsupportedError):
    """The graph has a tensor on another device. Unless the option `strict` is set, it goes to Inductor."""

    def __init__(self, device: str) -> None:
        advice = " unless the option compiler is 'native'" if device == "cuda" else ""
        super().__init__(
            f"the graph has a tensor on the device '{device}', and fxfarm's kernels are for the CPU{advice}"
        )


class UnavailableError(Error):
    """The farm cannot be reached, or cannot take the job now."""

    kind = "unavailable"


class RefusedError(Error):
    """The farm refuses the client's key or version."""

    kind = "refused"


class UnstorableError(Exception):
    """Another process could not tell whether this trace of a frame holds for it. Users see only the message."""


class FxfarmWarning(UserWarning):
    """A compile fell back, or could not use the cache."""


#: The protocol has one kind for all verdicts, and stores only that and the message.
_MISTRACED = "tracing would differ from eager: "


def failure_of(error: Error) -> dict[str, str]:
    """The `Failed` message for an exception."""
    return {"kind": error.kind, "message": f"{_MISTRACED if isinstance(error, MistracedError) else ''}{error}"}


def error_of_kind(kind: str, message: str) -> Error:
    """The exception for a `Failed` message."""
    if kind == MistracedError.kind and message.startswith(_MISTRACED):
        return MistracedError(message.removeprefix(_MISTRACED))
    error = next((subclass for subclass in Error.__subclasses__() if subclass.kind == kind), Error)(message)
    error.kind = kind
    return error


def with_type(error: BaseException) -> str:
    """For an error of other code, whose message alone may say little."""
    return f"{type(error).__name__}: {error}"
