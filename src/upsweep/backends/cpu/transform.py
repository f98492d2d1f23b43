"""Transform: one loop from a reader to a writer."""

import math
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.prefetch import bind_read_ahead
from upsweep.backends.cpu.codegen.row_loops import bind_loop, bind_sweep
from upsweep.ir import forms
from upsweep.ir.access import View
from upsweep.ir.forms import Form
from upsweep.ir.inspection import has_checks
from upsweep.ir.operations import MATHS

_SCALAR_ONLY = MATHS | {"check", "divide", "gcd", "load", "remainder"}
_FETCHED = 64  # items of the next batch that are prefetched at a time


def transform(source: View, out: View, length: int) -> None:
    if length:
        transform_kernel(source.form, out.form).launch(length, source.slots + out.slots)


@cache
def transform_kernel(source: Form, out: Form) -> Kernel:
    if _is_long_chain(source.indices if isinstance(source, forms.Gathered) else source):
        return _staging_kernel(source, out, is_costly=True)
    if type(source) is forms.Gathered and has_checks(source.indices):
        return _staging_kernel(source, out, is_costly=False)
    emitter = BlockEmitter()
    sweep, write = bind_sweep(emitter, source), emitter.bind_writer(out)
    with emitter.blocks() as block:
        for _ in emitter.attempts() if type(out) is forms.Discarded else range(1):
            for position, item in sweep(block.start, block.stop):
                write(position, item)
    return emitter.compile()


def _staging_kernel(source: Form, out: Form, is_costly: bool) -> Kernel:
    """Computed indices, and costly items such as a permutation's, get a loop of their own."""
    emitter = BlockEmitter(tuning.COSTLY_BLOCK if is_costly else tuning.BLOCK)
    chain, read_source = source, None
    if isinstance(source, forms.Gathered):
        chain, read_source = source.indices, emitter.bind_reader(source.source)
    with emitter.peeking():
        compute = emitter.bind_reader(chain)
    read_ahead = bind_read_ahead(emitter, chain)
    each, write = bind_loop(emitter, chain), emitter.bind_writer(out)
    staged = emitter.array(chain.fields, tuning.BATCH)

    with emitter.blocks() as block, emitter.loop(block.start, block.stop, tuning.BATCH) as start:
        size = (block.stop - start).at_most(tuning.BATCH)
        if is_costly:
            with emitter.wide_loop(0, size, tuning.CHAINS) as offset:
                staged[offset] = compute(start + offset)
        else:
            for _ in emitter.attempts():
                with each(start, start + size) as (position, index):
                    staged[position - start] = index
        with emitter.loop(0, size, _FETCHED) as first:
            read_ahead(start + first, _FETCHED)
            with emitter.unrolled_loop(first, size.at_most(first + _FETCHED)) as offset:
                item = staged[offset]
                if read_source:
                    item = emitter.gather(source.fields, read_source, emitter.word(*item))
                write(start + offset, item)
    return emitter.compile()


def _is_long_chain(form: Form) -> bool:
    return len(form.fields) == 1 and _steps(form) >= tuning.LONG_CHAIN


def _steps(form: Form) -> float:
    """The steps of a view that reads no memory and vectorises; for any other, minus infinity."""
    match form:
        case forms.Positions() | forms.Constant():
            return 0
        case forms.Zipped(parts):
            return sum(map(_steps, parts))
        case forms.Mapped(code, source):
            if not any(step.operation in _SCALAR_ONLY for step in code.steps):
                return len(code.steps) + _steps(source)
    return -math.inf
