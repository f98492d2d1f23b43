"""Random expressions over random types give NumPy's bits on every back end."""

import operator
from typing import NamedTuple

import numpy as np
import pytest

from tests.expr.samples import assert_agrees, cast, draw
from upsweep.ir.dtypes import BFLOAT16, FLOATS, MACHINE_TYPES

EXPRESSIONS = 32  # in one kernel
BRANCHES = 4  # in one kernel, since each doubles the paths
NUMBERS = [0, 1, 2, 7, 100, -3, True, 0.5, -2.25, 1e-3, np.int16(-5), np.uint32(9), np.float32(3)]


def minimum(a, b):
    return np.minimum(a, b) + False  # NumPy's choice between the zeros depends on the CPU


def maximum(a, b):
    return np.maximum(a, b) + False


def branch(condition, yes, no):
    no = cast(no, yes.dtype)
    if isinstance(condition, np.ndarray):
        return np.where(condition, yes, no)
    return yes if condition else no


UNARY = [operator.neg, abs, operator.invert, np.sqrt, np.floor, np.rint, np.isnan, np.logical_not]
BINARY = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 2,
    *(operator.truediv, operator.and_, operator.or_, operator.xor),
    *(operator.lshift, operator.rshift, operator.lt, operator.ge, operator.eq, operator.ne),
    *(minimum, maximum, np.fmod, np.logical_and, np.logical_xor),
]
# Only ever outermost, where the tolerance is not magnified.
TRANSCENDENTAL = [np.exp, np.log, np.sin, np.tanh, np.arctan, np.log1p]


class Call(NamedTuple):
    function: object
    operands: list

    def __call__(self, *items):
        values = [part(*items) if isinstance(part, Call) else part for part in self.operands]
        if any(isinstance(value, np.ndarray) and value.dtype == BFLOAT16 for value in values):
            # A Python float is weak, which ml_dtypes honours only from 0.7 on.
            values = [BFLOAT16.type(value) if type(value) is float else value for value in values]
        return items[values[0]] if self.function is None else self.function(*values)

    def __repr__(self):
        return f"{getattr(self.function, '__name__', 'item')}{self.operands}"


class Generator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.branches = BRANCHES
        self.arrays = [draw(self.rng, self.pick(MACHINE_TYPES), 400) for _ in range(6)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def expression(self, depth):
        if depth == 0:
            return Call(None, [self.rng.integers(len(self.arrays))])
        first, second, third = (self.expression(d) for d in (depth - 1, depth // 2, 0))
        if self.branches and self.rng.random() < 0.04:
            self.branches -= 1
            return Call(branch, [second, first, third])
        while True:
            call = self.pick(
                [
                    Call(self.pick(UNARY), [first]),
                    Call(self.pick(BINARY), [first, second]),
                    Call(self.pick(BINARY), [second, first]),
                    Call(self.pick(BINARY), [first, self.pick(NUMBERS)]),
                    Call(self.pick(BINARY), [self.pick(NUMBERS), first]),
                    Call(cast, [first, self.pick(MACHINE_TYPES)]),
                    Call(np.where, [third, first, second]),
                ]
            )
            if self.type_of(call) is not None:
                return call

    def type_of(self, call):
        try:
            with np.errstate(all="ignore"):
                return call(*(array[:1] for array in self.arrays)).dtype
        except (TypeError, OverflowError):
            return None


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_agree_with_numpy(backend, seed):
    generator = Generator(seed)
    cases, inexact = {}, set()
    for number in range(EXPRESSIONS):
        call = generator.expression(1 + number % 4)
        if number % 3 == 0 and generator.type_of(call) in FLOATS:
            call = Call(generator.pick(TRANSCENDENTAL), [call])
            inexact.add(repr(call))
        cases[repr(call)] = call
    assert_agrees(backend, cases, *generator.arrays, inexact=inexact)
