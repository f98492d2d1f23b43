"""Bad input, which is reported in one line while the rest of the work goes on."""

import errno
from dataclasses import dataclass


class InputError(Exception):
    """A file, wheel or process cannot be read. The message says why, in one line."""


class NotALibrary(InputError):
    """A sound file that the dynamic linker has no use for, such as a linker script."""


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str
    unreadable: bool = True
    """False for a sound file met in a folder: it is named, but does not fail the run."""


def cause(error: Exception) -> str:
    """The reason an error gives, without the path that `OSError` repeats."""
    if isinstance(error, OSError) and error.errno == errno.ELOOP:
        return "a symlink loop"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error) or type(error).__name__
