"""How many threads the CPU back end may use."""

import functools
import operator
import os
from time import monotonic

_count: int | None = None

_FRESH_FOR = 0.01  # seconds
_default, _expiry = 1, 0.0


def set_num_threads(n: int) -> None:
    """Let each call on the CPU use up to `n` threads, the caller's included.

    >>> import upsweep as up
    >>> before = up.get_num_threads()
    >>> up.set_num_threads(1)
    >>> up.get_num_threads()
    1
    >>> up.set_num_threads(before)

    The setting holds for the whole process. Results do not depend on it.
    """
    global _count
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n must be an integer, not {type(n).__name__}")
    if n < 1:
        raise ValueError(f"set_num_threads: n must be at least 1, not {n}")
    _count = operator.index(n)


def get_num_threads() -> int:
    """The most threads that a call on the CPU uses.

    >>> import upsweep as up
    >>> up.get_num_threads() >= 1
    True

    Until `set_num_threads` is called it is `UPSWEEP_NUM_THREADS`, or else the number of CPUs
    that the process's affinity and its container's quota allow.
    """
    return _count or _from_environment() or _usable_cpus()


def recent_num_threads() -> int:
    """The same as of a moment ago. Asking the system takes as long as a short kernel does."""
    global _default, _expiry
    if _count:
        return _count
    if (now := monotonic()) >= _expiry:
        _default, _expiry = get_num_threads(), now + _FRESH_FOR
    return _default


def _from_environment() -> int | None:
    text = os.environ.get("UPSWEEP_NUM_THREADS", "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"UPSWEEP_NUM_THREADS must be a positive integer, not {text!r}")
    return int(text)


def _usable_cpus() -> int:
    # Affinity is not cached for good: launchers and forked workers narrow it after import.
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpus or 1, _container_quota() or cpus or 1)


@functools.cache
def _container_quota() -> int | None:
    from upsweep.backends.cpu.runtime.quota import own_quota  # on first use, as it imports pathlib

    return own_quota()
