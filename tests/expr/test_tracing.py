"""What tracing produces and what it refuses, without running a kernel."""

import itertools
import math
import operator
import pickle
import re
import types

import numpy as np
import pytest

import upsweep as up
from upsweep.expr import operators
from upsweep.expr.items import COMPLEX64, RecordType, fields_of
from upsweep.expr.templates import check, side_by_side, template
from upsweep.expr.tracing import trace
from upsweep.interop.numpy import LIBRARY
from upsweep.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT64, MACHINE_TYPES, UINT8, UINT64

SITE = types.SimpleNamespace(
    name="select",
    error_record=lambda: 64,
    capture=lambda array: (array.dtype, (LIBRARY.describe(array, "table"),)),
)
TABLE = np.arange(4)
scale = 1


def traced(function, *parameters, result=None):
    return trace(function, parameters or (INT64,), SITE, result)[0]


def operations(function):
    return [step.operation for step in function.code.steps]


@pytest.mark.parametrize("dtype", [INT8, UINT64, FLOAT16], ids=str)
@pytest.mark.parametrize("kind", [int, float, np.int32, np.array])
def test_a_threshold_changed_1000_times_gives_one_code(dtype, kind):
    def function(v):  # the limit meets each of these literals on its way
        return (v // 2 if v > limit and v != 3 else 0), (v == limit) | (v == 1)

    codes, slots = set(), set()
    for number in range(-500, 500):
        limit = kind(number)
        result = traced(function, dtype)
        codes.add(result.code)
        slots.add(result.slots)
    assert len(codes) == 1
    assert len(slots) > 250


def test_tables_of_other_lengths_and_strides_share_a_code():
    tables = [TABLE, TABLE[::-2], np.arange(1000), TABLE[:0]]
    assert len({traced(lambda i, t=table: t[i]).code for table in tables}) == 1


def test_only_a_literal_divisor_is_baked_in():
    ten = 10
    assert traced(lambda v: v // 10).slots == ()
    assert traced(lambda v: v // ten).slots == (10,)


def test_steps_after_a_branch_are_shared():
    def function(v):
        first = v if v > 0 else -v
        return first + np.sin(v * 3) * 2

    assert operations(traced(function, FLOAT32)).count("sin") == 1


def test_an_unchanged_function_is_not_traced_again():
    def make(limit):
        return lambda v: np.where(v > limit, up.cast(v, np.float32), abs(v))

    assert traced(make(5)) is traced(make(5))
    assert traced(make(6)).slots != traced(make(5)).slots


def test_every_kind_of_change_is_noticed(monkeypatch):
    box, space = [1], types.SimpleNamespace(k=1)

    def helper():
        return scale

    functions = [
        lambda v: v * scale,
        lambda v: v * helper(),
        lambda v: v * box[0],
        lambda v: v * space.k,
        lambda v: v * np.getbufsize(),
    ]
    before = [traced(function).slots for function in functions]
    monkeypatch.setitem(globals(), "scale", 2)
    box[0] = space.k = 2
    with np.errstate():
        np.setbufsize(2 * np.getbufsize())
        for function, slots in zip(functions, before, strict=True):
            assert traced(function).slots != slots


def collatz(v):
    while v > 1:
        v = v // 2
    return v


def spin(v):
    while v > 0:
        pass


def search(v):
    while True:
        if v == 0:
            return v
        v = v - 1


def ifs(count):
    return lambda v: sum(1 if v & 1 << bit else 0 for bit in range(count))


def store(v):
    TABLE[v] = 1


def histogram(v):
    TABLE[0] += 1
    return v


def assign(v):
    global scale
    scale += v


def unsteady(counter=itertools.count()):  # noqa: B008
    return lambda v: v if v > next(counter) else -v


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (collatz, "loops on a traced value"),
        (spin, "loops on a traced value"),
        (search, "for _ in range(64)"),
        (lambda v: sum(range(v)), "count of a loop"),
        (ifs(9), "more than 256 paths, since"),
        (lambda v: math.exp(v), "`np.exp(v)` instead of `math.exp(v)`"),
        (lambda v: math.acos(v), "np.arccos(v)"),
        (lambda v: float(v), "up.cast(v, np.float64)"),
        (lambda v: int(v), "up.cast(v, np.int64)"),
        (lambda v: np.float32(v), "up.cast(v, "),
        (lambda v: complex(v, v), "a + 1j * b"),
        (lambda v: {1: 2}[v], "table[v]"),
        (store, "up.scatter"),
        (histogram, "up.scatter"),
        (lambda v: TABLE.fill(0), "up.scatter"),
        (lambda v: np.add.at(TABLE, v, 1), "up.scatter"),
        (assign, "assigns to `scale`"),
        (lambda v: v * TABLE, "write `table[i]`"),
        (lambda v: TABLE * v, "write `table[i]`"),
        (lambda v: TABLE[v / 2], "must be an integer, not float64"),
        (lambda v: np.cumsum(v), "`np.cumsum` cannot be used"),
        (lambda v: np.spacing(v), "spacing is not supported for int64"),
        (lambda v: (v * 1j) < 1, "v.real"),
        (lambda v: up.bitcast(v, np.float32), "one width"),
        (lambda v: up.cast(v, object), "object is not supported"),
        (lambda v: v + "1", "not str"),
        (lambda v: v if v else None, "every branch must return"),
        (lambda v: v if v else (v, v), "(a scalar, a scalar) where a scalar"),
        (unsteady(), "takes from an iterator"),
        (3, "select needs a function"),
    ],
)
def test_refusals_say_what_to_write(function, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        traced(function)
    assert TABLE.tolist() == [0, 1, 2, 3]


def test_256_paths_are_allowed():
    assert operations(traced(ifs(8))).count("select") == 255


def test_a_value_kept_from_another_trace_is_refused():
    kept = []
    traced(lambda v: kept.append(v) or v)
    with pytest.raises(TypeError, match="earlier call"):
        traced(lambda v: v + kept[0])


def test_an_integer_that_does_not_fit_is_refused_as_in_numpy():
    with pytest.raises(OverflowError, match="300 out of bounds for int8"):
        traced(lambda v: v + 300, INT8)


def test_the_result_is_converted_to_the_type_asked_for():
    assert traced(lambda v: v % 2, result=BOOL).code.fields == (BOOL,)
    with pytest.raises(TypeError, match="is needed"):
        traced(lambda v: v, result=RecordType((INT64, INT64), None))


def test_items_flatten_to_machine_fields():
    item = RecordType((COMPLEX64, RecordType((np.dtype("M8[s]"), BOOL), ("at", "ok"))), None)
    assert fields_of(item) == (FLOAT32, FLOAT32, INT64, BOOL)


def test_a_template_takes_its_own_slots_and_then_those_it_calls():
    called = traced(lambda i: TABLE[i])
    made = template(
        lambda f, i, record, what: f(i)[0] + 7 if check(i < 9, record, what, i, 9) else 0,
        (INT64,),
        (INT64, INT64),
        (called.code,),
    )
    function = made.bind(64, 1, calls=[called])
    assert function.slots == (64, 1, *called.slots)
    assert function.code.slot_count == len(function.slots)
    assert function.buffers == called.buffers
    assert operations(function).count("check") == 2


def test_operators_side_by_side_keep_their_own_slots():
    first, second = (traced(lambda a, b, k=k: a + b * k, INT8, INT8) for k in (3, 4))
    both = side_by_side([first, second, operators.add.function(FLOAT32)])
    assert both.code.parameters == (INT8, INT8, FLOAT32) * 2
    assert (both.slots, both.commutative) == ((3, 4), False)


BUILT_IN = [value for value in vars(operators).values() if isinstance(value, operators.Operator)]


@pytest.mark.parametrize("op", BUILT_IN, ids=repr)
def test_built_in_operators_have_aliases_and_identities(op):
    assert operators.builtin(getattr(np, op.name)) is op
    assert pickle.loads(pickle.dumps(op)) is op
    for dtype in MACHINE_TYPES:
        if op.name.startswith("bitwise") and dtype.kind not in "biu":
            with pytest.raises(TypeError, match=f"{op.name} does not take {dtype}"):
                op.function(dtype)
            continue
        total = op.total_type(dtype)
        values = np.array([0, 1, -1, 100]).astype(total)
        assert (op(op.identity(total), values) == values).all()
        assert op.function(total).code.fields == (total,)


def test_aliases_and_total_types():
    assert operators.builtin(operator.mul) is operators.multiply
    assert operators.builtin(operator.sub) is operators.builtin(max) is None
    assert [operators.add.total_type(t) for t in (BOOL, UINT8, UINT64)] == [INT64, INT64, UINT64]
