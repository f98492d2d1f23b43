"""Merges of two sorted sequences."""

from __future__ import annotations

from upsweep.algorithms.results import KeysValues
from upsweep.call.call import Call
from upsweep.call.results import output, parts_of
from upsweep.compose.comparison import OperandPair
from upsweep.compose.merge import MergeInputs, from_origins, promoted_rows, read_pair, read_values
from upsweep.ir import access
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Comparison, Descending, Key, Out, SequenceLike


def merge(
    a: ArrayT,
    b: SequenceLike,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Two sorted sequences as one. Equal items keep their order, those of `a` first.

    >>> up.merge(np.array([1, 4, 6]), np.array([2, 4, 9]))
    array([1, 2, 4, 4, 6, 9])
    """
    call = Call("merge", a, b, out=out, like=like, stream=stream)
    names = "a", "b"
    inputs = MergeInputs(call, read_pair(call, (a, b), names), names, key, less, descending)
    target, result = output(call, out, inputs.a.item, (inputs.capacity,), inputs.live)
    inputs.merge_items(target.view)
    return call.finish(result)


def merge_by_key(
    a_keys: ArrayT,
    a_values: SequenceLike,
    b_keys: SequenceLike,
    b_values: SequenceLike,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> KeysValues[ArrayT]:
    """Merge two sorted sequences of keys, and move their values or rows with them.

    >>> up.merge_by_key(np.array([1, 4]), np.array([10, 40]), np.array([1, 2]), np.array([-1, -2]))
    KeysValues(keys=array([1, 1, 2, 4]), values=array([10, -1, -2, 40]))
    """
    call = Call(
        "merge_by_key", a_keys, a_values, b_keys, b_values, out=out, like=like, stream=stream
    )
    names = "a_keys", "b_keys"
    keys = read_pair(call, (a_keys, b_keys), names)
    payload: OperandPair = promoted_rows(
        call,
        read_values(call, a_values, "a_values", keys[0], "a_keys"),
        read_values(call, b_values, "b_values", keys[1], "b_keys"),
        ("a_values", "b_values"),
    )
    inputs = MergeInputs(call, keys, names, key, less, descending)
    out_keys, out_values = parts_of(out, KeysValues._fields)
    shape, live = (inputs.capacity, *payload[0].shape[1:]), inputs.live
    key_target, key_result = output(call, out_keys, inputs.a.item, shape[:1], live, name="out[0]")
    target, result = output(call, out_values, payload[0].item, shape, live, name="out[1]")
    if shape[1:]:
        origins = inputs.new_origins()
        inputs.merge_items(access.zipped(key_target.view, origins), inputs.origins)
        call.transform(from_origins(origins, *payload), target.view, call.length(target))
    else:
        inputs.merge_items(access.zipped(key_target.view, target.view), [x.view for x in payload])
    return call.finish(KeysValues(key_result, result))
