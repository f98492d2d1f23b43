"""One line for each kernel that is compiled, as opposed to found in the cache."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger("upsweep")


@contextmanager
def logged_compile(kernel: str, target: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    _log.info("compiled %s for %s in %.2f s", kernel, target, time.perf_counter() - start)
