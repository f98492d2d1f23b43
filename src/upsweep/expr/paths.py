"""Runs a function along each of its paths and merges what they return into selects."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from upsweep.expr import numpy_functions, refusals, rules  # noqa: F401  (fills NUMPY_FUNCTIONS)
from upsweep.expr.items import ItemType, RecordType, leaves_of, with_leaves
from upsweep.expr.promotion import Kind, common_type
from upsweep.expr.records import record_of
from upsweep.expr.tape import Tape, untraceable
from upsweep.expr.values import Routine, Traced, classify, node_of
from upsweep.ir.dtypes import BOOL, DType


class _Path(NamedTuple):
    decisions: list[tuple[int, bool]]
    shape: ItemType  # with a bool for each leaf
    leaves: list[tuple[object, Kind]]  # values and their kinds


def parameters_of(tape: Tape) -> list[object]:
    """A traced value, or a record of them, for each parameter. Their nodes come first."""
    nodes = count()
    return [_parameter(tape, item, nodes) for item in tape.parameters]


def _parameter(tape: Tape, item: ItemType, nodes: Iterator[int]) -> object:
    if isinstance(item, RecordType):
        return record_of(item.names, [_parameter(tape, part, nodes) for part in item.parts])
    return Traced(tape, next(nodes), item)


def explore(
    tape: Tape, function: Routine, arguments: Sequence[object], result: ItemType | None
) -> tuple[ItemType, tuple[int, ...]]:
    """The type that the function returns, or `result` if given, and a node for each leaf."""
    value = function(*arguments)
    if type(value) is Traced and not tape.decisions and not isinstance(result, RecordType):
        result = value.dtype if result is None else result  # the common case, made short
        return result, (node_of(tape, value, result),)

    paths = [_path(tape, value)]
    while tape.next_path():
        paths.append(_path(tape, function(*arguments)))

    expected = paths[0].shape if result is None else result
    for path in paths:
        if _sketch(path.shape) != _sketch(expected):
            reason = "is needed" if result is not None else "comes from another branch"
            raise TypeError(
                f"the function returns {_sketch(path.shape)} where {_sketch(expected)} {reason}"
            )
    if result is None:
        columns = zip(*[[kind for _, kind in path.leaves] for path in paths], strict=True)
        result = with_leaves(expected, map(common_type, columns))
    return result, _merge(tape, paths, leaves_of(result))


def run_twice(tape: Tape, function: Routine, *arguments: object) -> object:
    """`function(*arguments)`, which is refused unless a second run does the same."""
    outcomes, arrays = [], []
    for run in range(2):
        if run:
            tape.rewind()
        value = function(*arguments)
        leaves = [v.node if type(v) is Traced else repr(v) for v, _ in _path(tape, value).leaves]
        outcomes.append((leaves, tape.decisions, len(tape.nodes)))
        arrays.append(len(tape.buffers))
    # An array that the function makes anew at each run has new nodes, whatever it holds.
    if outcomes[0] != outcomes[1] and arrays[0] == arrays[1]:
        raise untraceable(refusals.UNSTEADY)
    return value


def _path(tape: Tape, value: object) -> _Path:
    leaves: list[tuple[object, Kind]] = []
    return _Path(tape.decisions, _take_apart(tape, value, leaves), leaves)


def _take_apart(tape: Tape, value: object, leaves: list[tuple[object, Kind]]) -> ItemType:
    if type(value) is not Traced:
        if isinstance(value, np.void) and value.dtype.names:
            value = record_of(value.dtype.names, value)  # type: ignore[arg-type]
        if isinstance(value, tuple | list) and value:
            parts = tuple([_take_apart(tape, part, leaves) for part in value])
            return RecordType(parts, getattr(value, "_fields", None))
        if value is None or isinstance(value, tuple | list):
            raise TypeError(f"the function returns {value}: every branch must return a value")
    leaves.append(classify(tape, value))
    return BOOL


@cache
def _sketch(item: ItemType) -> str:
    if isinstance(item, RecordType):
        return f"({', '.join(map(_sketch, item.parts))}{',' * (len(item.parts) == 1)})"
    return "a scalar"


def _merge(tape: Tape, paths: Sequence[_Path], dtypes: Sequence[DType]) -> tuple[int, ...]:
    """Paths come depth first, yes before no, so each no closes a decision whose yes is waiting."""
    waiting: list[list[int]] = []
    for decisions, _, leaves in paths:
        tape.decisions = decisions  # a conversion may check, but only where its path is taken
        nodes = [
            node_of(tape, value, dtype, shared=False)
            for (value, _), dtype in zip(leaves, dtypes, strict=True)
        ]
        for condition, answer in reversed(decisions):
            if answer:
                break
            nodes = [
                yes if yes == no else tape.add(rules.select(dtype), condition, yes, no)
                for dtype, yes, no in zip(dtypes, waiting.pop(), nodes, strict=True)
            ]
        waiting.append(nodes)
    return tuple(waiting[0])
