"""The team: native threads that join a caller in running a kernel. They never take the GIL.

Each has a seat, whose state is asleep, awake, busy, or the address of a job on offer. A caller
offers its job at free seats, runs the kernel itself, and takes back the offers that still stand.
So it waits only for threads that have begun, and a team without threads is only slower.

Waking a thread takes longer than a short kernel does, and a call often has several kernels. So a
thread looks for another job for some tens of microseconds, yielding its core, before it sleeps.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Value, Word, raw
from upsweep.backends.cpu.runtime import compiler, pool
from upsweep.backends.cpu.runtime.threads import recent_num_threads
from upsweep.ir.dtypes import INT64
from upsweep.symbolic.primitives import query

_AWAKE, _ASLEEP, _BUSY = range(3)
_SEATS = 1024
_SEAT_BYTES = 128  # its state and the lock that it sleeps on, in cache lines of their own
_SPINS_BEFORE_YIELDING = 1 << 14
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_INT = ir.IntType(32)

_word_at = ctypes.c_int64.from_address


def python_function(name: str, parameters: int) -> Callable[..., int]:
    """A function of Python's stable ABI that takes and gives words."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameters)(
        (name, ctypes.pythonapi)
    )


ROSTER = python_function("PyMem_Calloc", 2)(2 + _SEATS, _SEAT_BYTES)
"""The number of seats, then the seats. Never freed, as the threads outlive the interpreter."""

_size = _word_at(ROSTER)
_hiring = threading.RLock()


def threads_for(items: int, share: int = tuning.SHARE) -> int:
    """How many threads to launch a kernel on, if each should get about a `share` of the items."""
    return 1 if items < share else query(_gather, 1 + items // share)


def _gather(wanted: int) -> int:
    threads = 1 if pool.is_in_a_job() else min(wanted, recent_num_threads(), _SEATS)
    if _size.value < threads - 1:
        with _hiring:
            while _size.value < threads - 1 and _hire():
                pass
    return threads


def _hire() -> bool:
    """A seat counts before its thread starts, so that Ctrl-C cannot leave two threads in one."""
    serve, lock = _serving(), python_function("PyThread_allocate_lock", 0)()
    if not lock:
        return False
    python_function("PyThread_acquire_lock", 2)(lock, 0)
    seat = ROSTER + _SEAT_BYTES * (_size.value + 1)
    _word_at(seat + 8).value = lock
    _size.value += 1
    if _start_thread(serve, seat):
        return True
    _size.value -= 1
    python_function("PyThread_free_lock", 1)(lock)
    return False


def _start_thread(function: int, argument: int) -> bool:
    identity = python_function("PyThread_start_new_thread", 2)(function, argument)
    return ctypes.c_long(identity).value != -1


def _after_fork() -> None:
    global _hiring
    _hiring = threading.RLock()
    ctypes.memset(ROSTER, 0, _SEAT_BYTES * (_size.value + 2))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _serving() -> int:
    """The life of the thread in a seat. A job is a kernel, its frame and a count of who is done."""
    emitter = Emitter(parameters=1)
    (seat,), looks = emitter.arguments, emitter.counter(0)
    with emitter.loop_while(lambda: ir.IntType(1)(1)):
        state = _load(emitter, seat)
        with emitter.either(state >= _BUSY + 1) as (offered, idle):
            with offered, emitter.when(_swap(emitter, seat, state, _BUSY)):
                kernel, frame = (_load(emitter, state + offset) for offset in (0, 8))
                emitter.call_at(kernel, frame)
                emitter.builder.store_atomic(WORD(_AWAKE), _pointer(emitter, seat), "release", 8)
                emitter.builder.atomic_rmw("add", _pointer(emitter, state + 16), WORD(1), "release")
                looks.become(0)
            with idle:
                emitter.call(_YIELD, _INT)
                looks.become(looks.now + 1)
                is_bored = looks.now >= tuning.LOOKS_BEFORE_SLEEP
                with emitter.when(is_bored), emitter.when(_swap(emitter, seat, _AWAKE, _ASLEEP)):
                    lock = _load(emitter, seat + 8)
                    emitter.call("PyThread_acquire_lock", _INT, lock.value, _INT(1))
                    looks.become(0)
    emitter.returns(0)
    return compiler.from_module(emitter.module)


def emit_shared_run(
    emitter: Emitter, roster: Word, kernel: Word, frame: Word, threads: Word
) -> Word:
    """Emit `kernel(frame)` on up to that many threads, and give what it returns on the caller's."""
    fields = emitter.array((INT64,), 3)
    fields[0], fields[1], fields[2] = [kernel.value], [frame.value], [WORD(0)]
    job, first = emitter.address_of(fields), roster + _SEAT_BYTES
    end = first + _load(emitter, roster) * _SEAT_BYTES
    seat, offers = emitter.counter(first), emitter.counter(0)
    with emitter.loop_while(lambda: emitter.builder.and_(seat.now < end, offers.now + 1 < threads)):
        state = _load(emitter, seat.now)
        with (
            emitter.when(state < _BUSY),
            emitter.when(_swap(emitter, seat.now, state, job)),
        ):
            offers.become(offers.now + 1)
            with emitter.when(state.equals(_ASLEEP)):
                lock = _load(emitter, seat.now + 8)
                emitter.call("PyThread_release_lock", ir.VoidType(), lock.value)
        seat.become(seat.now + _SEAT_BYTES)

    result = emitter.call_at(kernel, frame)
    with emitter.loop(first, seat.now, _SEAT_BYTES) as offered:
        offers.become(offers.now - emitter.unsigned(_swap(emitter, offered, job, _AWAKE)))
    wait_while(emitter, lambda: _load(emitter, job + 16) < offers.now)
    return result


def wait_while(emitter: Emitter, condition: Callable[[], Value]) -> None:
    """Emit a wait for another thread, which is at work."""
    spins = emitter.counter(0)
    with emitter.loop_while(condition):
        spins.become(spins.now + 1)
        with emitter.when(spins.now >= _SPINS_BEFORE_YIELDING):
            emitter.call(_YIELD, _INT)


def _pointer(emitter: Emitter, address: Word) -> Value:
    return emitter.builder.inttoptr(address.value, WORD.as_pointer())


def _load(emitter: Emitter, address: Word) -> Word:
    return emitter.word(emitter.builder.load_atomic(_pointer(emitter, address), "acquire", 8))


def _swap(emitter: Emitter, address: Word, old: Word | int, new: Word | int) -> Value:
    """Compare and swap, and give whether it did."""
    pair = emitter.builder.cmpxchg(
        _pointer(emitter, address), raw(old), raw(new), "acq_rel", "acquire"
    )
    return emitter.builder.extract_value(pair, 1)
