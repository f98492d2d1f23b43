"""The emulator's compiler is g++; this shows that NVRTC takes every step too."""

import numpy as np
import pytest

from upsweep.backends.cuda.codegen.functions import render
from upsweep.backends.cuda.runtime.compiler import Compiler
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.expr.builder import Builder
from upsweep.expr.lowering import floats, integers
from upsweep.expr.lowering.casts import convert
from upsweep.ir.dtypes import FLOAT32, FLOAT64, INT64, MACHINE_TYPES, UINT8
from upsweep.ir.operations import MATHS


def every_step():
    builder = Builder()
    address, word = builder.parameters([INT64, INT64])
    ok = builder.step("check", np.dtype(bool), word < 9, address, word, word, word)
    values = {dtype: builder.step("load", dtype, ok, address) for dtype in MACHINE_TYPES}
    results = [convert((values[a],), a, b)[0] for a in MACHINE_TYPES for b in MACHINE_TYPES]
    for dtype in (UINT8, INT64, FLOAT32, FLOAT64):
        recipes = floats.RECIPES if dtype.kind == "f" else integers.RECIPES
        for name, recipe in recipes.items():
            a, b = values[dtype], word.cast(dtype)
            result = recipe(*(a, b)[: getattr(np, name).nin])
            results += result if isinstance(result, tuple) else [result]
    # Few fields keep the compile short; the sum keeps every step alive.
    total = word.cast(FLOAT64)
    for result in results:
        total += convert((result,), result.dtype, FLOAT64)[0]
    return builder.finish([total])


@pytest.mark.parametrize("architecture", [75, 90])
def test_every_step_compiles(architecture):
    code = every_step()
    assert {step.operation for step in code.steps} >= MATHS
    text = f"""#include "scalar.cuh"
        namespace upsweep {{ {render(code, "Steps")} }}
        using namespace upsweep;
        constexpr int shared_bytes = 0;
        extern "C" __global__ void steps(i64 address, i64 word) {{
          *global_pointer<f64>(address) = Steps{{}}(address, word).first;
        }}"""
    binary = Compiler(architecture).compile(KernelSource("steps", text, 32, 2))
    assert binary.cubin.startswith(b"\x7fELF")
    assert "warning" not in binary.log
