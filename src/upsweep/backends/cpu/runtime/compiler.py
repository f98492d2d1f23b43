"""From LLVM source to the address of machine code, through the disk cache.

Each kernel is one self-contained object file, kept under a hash of its source, LLVM's version and
the CPU.
"""

import ctypes
import hashlib
import itertools
import logging  # noqa: F401  (for the order of fork handlers)
import os
import threading
import traceback
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from llvmlite import binding as llvm
from llvmlite import ir

from upsweep.backends.cache import DiskCache, logged_compile

ENTRY_POINT = "kernel"

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM halfway through another thread's compile. A compile logs, so
    # this lock must be taken before that of `logging`, and handlers registered later run first.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def processor() -> tuple[str, str]:
    """LLVM's names for the CPU and its features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems
        features = ""
    return llvm.get_host_cpu_name(), features


class _Host:
    """This process's code generator and the kernels that it has loaded."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        cpu, features = processor()
        relocation = "static" if target.name.startswith("x86") else "default"
        self._machine = target.create_target_machine(cpu, features, reloc=relocation, jit=True)
        self._identity = f"{llvm.llvm_version_info} {self._machine.triple} {cpu} {features}"
        self._identity += (files(__package__) / "compiler.py").read_text(encoding="utf-8")
        # Unlike MCJIT, which would call address 0, this linker reports a missing symbol.
        self._linker = llvm.create_lljit_compiler(self._machine)
        self._names = map(str, itertools.count())  # even a failed link uses one up
        self._disk = DiskCache("cpu")
        self._loaded: dict[str, llvm.ResourceTracker] = {}  # each keeps its code in memory

    def load(self, source: str) -> int:
        symbol = "upsweep_" + hashlib.sha256((self._identity + source).encode()).hexdigest()
        if symbol not in self._loaded:
            code = self._disk.get(symbol)
            if code is None:
                with logged_compile(_calling_operation(), "the CPU"):
                    module = llvm.parse_assembly(source)
                    module.verify()
                    self.optimise(module)
                    module.get_function(ENTRY_POINT).name = symbol
                    code = self._machine.emit_object(module)
                self._disk.put(symbol, code)
            self._loaded[symbol] = self._link(code, symbol)
        address: int = self._loaded[symbol][symbol]
        return address

    def _link(self, code: bytes, symbol: str) -> llvm.ResourceTracker:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        try:
            return library.export_symbol(symbol).link(self._linker, next(self._names))
        except RuntimeError as error:
            raise RuntimeError(
                "a CPU kernel calls a function that this system's C library lacks, "
                "which LLVM has named on stderr"
            ) from error

    def optimise(self, module: llvm.ModuleRef) -> None:
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False  # it only adds compile time to loops that wait on memory
        passes = llvm.create_pass_builder(self._machine, options)
        passes.getModulePassManager().run(module, passes)


_host = cache(_Host)


def from_module(module: ir.Module) -> int:
    """The address of the entry point of an `Emitter`'s module."""
    source = str(module)
    with _lock:
        return _host().load(source)


def _calling_operation() -> str:
    """The operation whose kernel is being built, as kernels have no names of their own."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    names = (name.split(".")[3] for name in modules if name.startswith("upsweep.backends.cpu."))
    return next((name for name in names if name not in ("codegen", "runtime")), "a kernel")


def callable_at(address: int, parameters: int) -> Callable[..., int]:
    """Machine code that takes words, as a function that releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameters)(address)
