"""Turns off a thread's flushing of subnormal floats to zero, for the length of a call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from llvmlite import binding as llvm
from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import WORD, Emitter
from upsweep.backends.cpu.runtime import compiler

_X86_FLUSHES = 1 << 15 | 1 << 6  # FTZ and DAZ, of MXCSR
_ARM_FLUSHES = 1 << 24 | 1 << 19 | 1  # FZ, FZ16 and FIZ, of FPCR


@contextmanager
def kept() -> Iterator[None]:
    exchange = _exchange()
    before = exchange(0)
    try:
        yield
    finally:
        exchange(before)


@cache
def _exchange() -> Callable[[int], int]:
    module = exchanging(llvm.get_process_triple()).module
    return compiler.callable_at(compiler.from_module(module), 1)


def exchanging(triple: str) -> Emitter:
    """Code that sets the flushing bits of the control register, and returns the old ones."""
    emitter = Emitter(parameters=1)
    builder, (wanted,) = emitter.builder, emitter.arguments
    if triple.startswith(("aarch64", "arm64")):
        register = emitter.word(emitter.call("llvm.aarch64.get.fpcr", WORD))
        before = register & _ARM_FLUSHES
        emitter.call("llvm.aarch64.set.fpcr", ir.VoidType(), (register - before + wanted).value)
    elif triple.startswith("x86_64"):
        cell = builder.alloca(ir.IntType(32))
        emitter.call("llvm.x86.sse.stmxcsr", ir.VoidType(), cell)
        register = emitter.unsigned(builder.load(cell))
        before = register & _X86_FLUSHES
        builder.store(builder.trunc((register - before + wanted).value, ir.IntType(32)), cell)
        emitter.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), cell)
    else:
        raise RuntimeError(
            f"this thread flushes subnormal floats to zero, which Upsweep cannot undo on {triple}: "
            "turn that off before the call"
        )
    emitter.returns(before)
    return emitter
