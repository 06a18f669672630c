"""Errors that a user can fix. The command line prints them as one line and exits with 2."""

from tensortach.base.text import printable


class UserError(Exception):
    """An error whose message is one line that names the cause and, if there is one, the remedy."""

    def __str__(self) -> str:
        # Messages quote paths and names, and a traceback prints them on a terminal.
        return "\n".join(map(printable, super().__str__().splitlines()))


class InputError(UserError, ValueError):
    """A file, array or argument cannot be used as given."""


class UnsupportedModelError(InputError):
    """The model is valid, but this engine or runtime cannot run it."""


class DeviceError(UserError, RuntimeError):
    """There is no usable GPU, or a call of its driver failed."""


class MissingExtraError(UserError, ImportError):
    """An optional dependency is not installed."""


def one_line(error: BaseException, limit: int = 400) -> str:
    """Shorten another library's error to fit in a table row or a one-line message."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[: limit - 3] + "..."
