"""Where kernels leave word of an error in the data, and how the host finds it without waiting.

A record is four int64 in memory that both sides see: claimed, what, value, bound. The thread
that claims it writes `what` last and never as 0, so a record with a `what` is complete.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import NamedTuple

_RECORD_WORDS = 4
_RECORD_BYTES = 8 * _RECORD_WORDS
_PAGE_RECORDS = 64
_PAGE_BYTES = _PAGE_RECORDS * _RECORD_BYTES
_CLEAR_PAGE = bytes(_PAGE_BYTES)
_Page = ctypes.c_char * _PAGE_BYTES
_Record = ctypes.c_int64 * _RECORD_WORDS


class RaisedError(NamedTuple):
    what: int
    value: int
    bound: int


class ErrorRecords:
    """One record for each stream. None is ever freed, as a captured graph may hold its address.

    `allocate(size)` gives memory with one address on both sides. `queue_zero(stream, address,
    size)` clears it in stream order, or returns False if the stream cannot do that now.
    """

    def __init__(
        self, allocate: Callable[[int], int], queue_zero: Callable[[int, int, int], bool]
    ) -> None:
        self._allocate = allocate
        self._queue_zero = queue_zero
        self._addresses: dict[int, int] = {}
        self._pages: list[ctypes.Array[ctypes.c_char]] = []
        self._lock = threading.Lock()

    def address(self, stream: int) -> int:
        """The stream's record."""
        return self._addresses.get(stream) or self._assign(stream)

    def take(self, stream: int | None) -> RaisedError | None:
        """Remove and return an error raised on any stream. `stream` is the caller's own."""
        for page in self._pages:
            if page.raw != _CLEAR_PAGE:
                return self._take_first(stream)
        return None

    def _assign(self, stream: int) -> int:
        with self._lock:
            if stream not in self._addresses:
                page, place = divmod(len(self._addresses), _PAGE_RECORDS)
                if page == len(self._pages):
                    fresh = _Page.from_address(self._allocate(_PAGE_BYTES))
                    fresh.raw = _CLEAR_PAGE
                    self._pages.append(fresh)
                start = ctypes.addressof(self._pages[page])
                self._addresses[stream] = start + place * _RECORD_BYTES
            return self._addresses[stream]

    def _take_first(self, stream: int | None) -> RaisedError | None:
        with self._lock:
            for owner, address in self._addresses.items():
                record = _Record.from_address(address)
                if not record[1]:
                    continue
                raised = RaisedError(record[1], record[2], record[3])
                record[1:] = [0, 0, 0]
                # The failing kernel may still be running. Releasing the claim behind it keeps it
                # from being reported twice, but only the caller's stream is sure to exist.
                if owner != stream or not self._queue_zero(owner, address, 8):
                    record[0] = 0
                return raised
        return None
