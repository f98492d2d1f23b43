"""Groups: all the items whose keys are equal, wherever they lie."""

from __future__ import annotations

from typing import Any, Unpack, overload

from upsweep.algorithms.results import KeysValues
from upsweep.call.bounded import Bounded
from upsweep.call.call import Call
from upsweep.call.checks import as_flag
from upsweep.call.indexing import rows_at
from upsweep.call.operand import Operand
from upsweep.compose.axes import Segmentation
from upsweep.compose.groups import key_equality, orderable, sorted_copy, sorted_with_indices
from upsweep.compose.runs import Runs, read_keyed, reduce_each_run
from upsweep.expr.operators import add
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, DTypeLike, Operator, Options, Out, SequenceLike


class _Options(Options, total=False):
    equal_nan: bool
    dtype: DTypeLike


@overload
def group_reduce(
    keys: tuple[SequenceLike, ...],
    values: SequenceLike,
    op: Operator = add,
    *,
    size: int | None = None,
    **options: Unpack[_Options],
) -> KeysValues[Any]: ...
@overload
def group_reduce(
    keys: SequenceLike,
    values: SequenceLike,
    op: Operator = add,
    *,
    size: int,
    **options: Unpack[_Options],
) -> KeysValues[Bounded]: ...
@overload
def group_reduce(
    keys: ArrayT,
    values: SequenceLike,
    op: Operator = add,
    *,
    size: None = None,
    **options: Unpack[_Options],
) -> KeysValues[ArrayT]: ...
def group_reduce(
    keys: SequenceLike,
    values: SequenceLike,
    op: Operator = add,
    *,
    equal_nan: bool = False,
    dtype: DTypeLike = None,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> KeysValues[Any]:
    """The distinct keys in order, and for each the total of its values or rows, left to right.

    >>> up.group_reduce(np.array([7, 3, 7, 3]), np.array([0.5, 1.0, 2.0, 4.0]))
    KeysValues(keys=array([3, 7]), values=array([5. , 2.5]))
    """
    call = Call("group_reduce", keys, values, out=out, like=like, stream=stream)
    given, items = read_keyed(call, keys, values, None)
    unsorted, row_shape = orderable(given.keys, "keys"), items.shape[1:]
    equal = key_equality(unsorted.item, as_flag(equal_nan, "equal_nan"))
    if row_shape:
        ordered, order = sorted_with_indices(call, unsorted)
        moved = Operand(rows_at(items, order, row_shape), items.item, items.shape, items.live)
    else:
        moved = call.temporary(items.item, items.shape, items.live)
        ordered = sorted_copy(Segmentation(call, unsorted, 0), items.view, moved.view)
    runs = Runs(ordered, equal)
    return KeysValues(*reduce_each_run(call, runs, moved, op, dtype, size, fill_value, out))
