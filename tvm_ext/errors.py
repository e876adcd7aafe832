"""Our exceptions. Each is an `Error`, and also the built-in that a caller would expect."""

__all__ = [
    "Error",
    "InvalidTypeError",
    "InvalidValueError",
    "MissingFileError",
    "SetupError",
    "UnsupportedError",
    "VersionError",
    "WriteError",
]


class Error(Exception):
    """The base of every refusal of tvm_ext."""


class InvalidValueError(Error, ValueError):
    """An argument or a file has the wrong shape, rank, range or content."""


class InvalidTypeError(Error, TypeError):
    """An argument has the wrong Python type or dtype."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but tvm_ext cannot carry it out."""


class MissingFileError(Error, FileNotFoundError):
    """A file or folder does not exist."""


class SetupError(Error, RuntimeError):
    """This machine lacks a package, a tool or a device that the request needs."""


class VersionError(Error, ImportError):
    """The installed TVM is not one that tvm_ext supports."""


class WriteError(Error, OSError):
    """A file could not be written. What was there before is unchanged."""
