"""From Python into a kernel, by a built-in function that is itself emitted. ctypes is far slower.

A kernel takes the address of its frame, an array of words: its slots, then some zeros. Two
counters lie before it, among more zeros. A kernel returns now and then so that Ctrl-C is heard,
and is run again for as long as it gives anything but 0.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from llvmlite import ir

from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Word, raw
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime import compiler
from upsweep.ir.dtypes import INT64
from upsweep.symbolic.primitives import effect

COUNTERS = -16, -15
"""Where they are in a frame: a cache line away from all that is only read."""

_OPTIONS = 3
_METH_FASTCALL = 0x80
_INT = ir.IntType(32)


class Launcher:
    """Ends an emitter's function, whose one parameter is its frame, and calls it."""

    def __init__(self, emitter: ViewEmitter) -> None:
        if not emitter.builder.block.is_terminated:
            emitter.returns(0)
        self._address, self._words = compiler.from_module(emitter.module), emitter.words_taken
        self._launch = launch_function()

    def __call__(self, *slots: int, threads: int = 1, zeros: int = 0) -> None:
        """Up to that many `threads` run it at once, so it must claim its work: see tasks.py."""
        assert len(slots) == self._words
        effect(self._launch, self._address, threads, zeros, *slots)


@cache
def launch_function() -> Callable[..., object]:
    """`launch(kernel, threads, zeros, *slots)`, which releases the GIL."""
    emitter = Emitter(parameters=3)
    owner, given, count = emitter.arguments
    objects, scrap = emitter.memory((INT64,), given), emitter.array((INT64,), 1)

    def python(name: str, *arguments: Word | int, result: ir.Type = WORD) -> Word:
        return emitter.word(emitter.call(name, result, *map(raw, arguments)))

    def leave(memory: Word, result: Word | int) -> None:
        python("PyMem_Free", memory, result=ir.VoidType())
        emitter.returns(result)

    def integer(argument: Word, memory: Word) -> Word:
        # This one is quicker, but leaves it to the other to report an overflow.
        quick = python("PyLong_AsLongLongAndOverflow", argument, emitter.address_of(scrap))
        with emitter.when(quick.equals(-1)):
            with emitter.when(python("PyErr_Occurred").equals(0)):
                python("PyLong_AsLongLong", argument)
            with emitter.when(python("PyErr_Occurred") >= 1):
                leave(memory, 0)
        return quick

    roster, kernel, threads, zeros = (
        integer(argument, emitter.word(0))
        for argument in (owner, *(emitter.word(*objects[i]) for i in range(_OPTIONS)))
    )
    memory = python("PyMem_Calloc", count + zeros - (_OPTIONS + COUNTERS[0]), 8)
    with emitter.when(memory.equals(0)):
        emitter.returns(python("PyErr_NoMemory"))
    frame = memory - 8 * COUNTERS[0]
    with emitter.loop(_OPTIONS, count) as index:
        slot = integer(emitter.word(*objects[index]), memory)
        emitter.memory((INT64,), frame)[index - _OPTIONS] = [slot.value]

    with emitter.loop_while(lambda: ir.IntType(1)(1)):
        state = python("PyEval_SaveThread")
        more = team.emit_shared_run(emitter, roster, kernel, frame, threads)
        python("PyEval_RestoreThread", state, result=ir.VoidType())
        with emitter.when(more.equals(0)):
            leave(memory, python("PyLong_FromSsize_t", 0))
        signals = emitter.call("PyErr_CheckSignals", _INT)
        with emitter.when(emitter.builder.icmp_signed("<", signals, _INT(0))):
            leave(memory, 0)
    emitter.returns(0)
    return _built_in(compiler.from_module(emitter.module), team.ROSTER)


def _built_in(address: int, owner: object) -> Callable[..., object]:
    """Its `PyMethodDef` and its name are never freed, as it may be called during shutdown."""
    memory = team.python_function("PyMem_Calloc", 2)(5, 8)
    name = int.from_bytes(b"launch", "little")
    (ctypes.c_int64 * 5).from_address(memory)[:] = [memory + 32, address, _METH_FASTCALL, 0, name]
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int64, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., object] = make(("PyCFunction_NewEx", ctypes.pythonapi))(
        memory, owner, None
    )
    return function
