"""Groups: all the items whose keys are equal, wherever they lie."""

from typing import Any

from upsweep.algorithms.results import KeysValues
from upsweep.call.call import Call
from upsweep.call.checks import as_flag
from upsweep.call.operand import Operand, rows_at
from upsweep.compose.axes import Segmentation
from upsweep.compose.groups import in_order, orderable, sameness, with_order
from upsweep.compose.runs import Runs, read_keyed, reduce_each_run
from upsweep.expr.operators import add
from upsweep.memory.streams import StreamLike


def group_reduce(
    keys: Any,
    values: Any,
    op: Any = add,
    *,
    equal_nan: bool = False,
    dtype: Any = None,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> KeysValues:
    """The distinct keys in order, and for each the total of its values or rows, left to right.

    >>> up.group_reduce(np.array([7, 3, 7, 3]), np.array([0.5, 1.0, 2.0, 4.0]))
    KeysValues(keys=array([3, 7]), values=array([5. , 2.5]))
    """
    call = Call("group_reduce", keys, values, out=out, like=like, stream=stream)
    given, items = read_keyed(call, keys, values, None)
    labels, row_shape = orderable(given.keys, "keys"), items.shape[1:]
    same = sameness(labels.item, as_flag(equal_nan, "equal_nan"))
    if row_shape:
        ordered, order = with_order(call, labels)
        moved = Operand(rows_at(items, order, row_shape), items.item, items.shape, items.live)
    else:
        moved = call.temporary(items.item, items.shape, items.live)
        ordered = in_order(Segmentation(call, labels, 0), items.view, moved.view)
    return KeysValues(
        *reduce_each_run(call, Runs(ordered, same), moved, op, dtype, size, fill_value, out)
    )
