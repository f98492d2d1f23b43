"""Captured arrays and lists, as a traced function sees them: things to index."""

import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from upsweep.expr import refusals, rules
from upsweep.expr.inspection import WRITING_METHODS
from upsweep.expr.numpy_functions import where
from upsweep.expr.records import record_of
from upsweep.expr.refusals import refusal
from upsweep.expr.state_sources import RANDOM_METHODS
from upsweep.expr.tape import Tape
from upsweep.expr.values import Routine, Traced, classify, node_of, only_item, read
from upsweep.interop.libraries import is_array
from upsweep.ir.dtypes import INT64, UINT64, DType
from upsweep.ir.errors import BAD_INDEX, BAD_UNSIGNED_INDEX

_LONGEST_LIST = 256


def as_table(tape: Tape, value: object) -> object:
    """A table for an array, the item of a 0-d one, and anything else as it is."""
    if not is_array(value) or isinstance(value, Traced | Table):
        return value
    return only_item(tape, value) if getattr(value, "shape", None) == () else Table(tape, value)


class Table:
    """An array that a traced value may index. All that needs no traced value goes to the array."""

    __slots__ = ("_array", "_indices", "_tape")
    __array_priority__ = 1000

    def __init__(self, tape: Tape, array: Any, indices: tuple[object, ...] = ()) -> None:
        self._tape, self._array = tape, array
        self._indices = indices  # along the leading axes, too few to reach an item

    def __getitem__(self, key: object) -> object:
        indices = self._indices + (key if type(key) is tuple else (key,))
        if Traced not in map(type, indices):
            return self._forward(operator.getitem, self, key)
        if _is_labelled(self._array):
            raise refusal(refusals.BY_LABEL.format(kind=type(self._array).__name__))
        tape = self._tape
        memory = tape.memory(self._array)
        rank = len(memory.extents)
        if len(indices) > rank:
            raise IndexError(f"{len(indices)} indices are too many for a {rank}-d captured array")
        while type(indices[-1]) is slice and indices[-1] == slice(None):
            indices = indices[:-1]
        if len(indices) < rank:
            return Table(tape, self._array, indices)
        ok, addresses = tape.guard(), memory.addresses
        for axis, index in enumerate(indices):
            position, valid = _checked(tape, index, memory.extents[axis])
            ok = tape.add(rules.BOTH, ok, valid)
            addresses = tuple(
                tape.add(rules.ADVANCED, address, position, strides[axis])
                for address, strides in zip(addresses, memory.strides, strict=True)
            )
        return read(tape, memory.item, ok, addresses)

    def __setitem__(self, *_given: object) -> NoReturn:
        raise refusal(refusals.SIDE_EFFECT)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self._array)[len(self._indices) :])

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        if set(self.shape) != {1}:
            raise refusal(refusals.WHOLE_ARRAY)
        return bool(self[(0,) * len(self.shape)])

    def __iter__(self) -> Iterator[object]:
        if _is_pandas(self._array):  # whatever its labels
            return (item for item in self._array)
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: object) -> bool:
        among = self._array.keys() if _is_pandas(self._array) else self  # as pandas has it
        return any(item == value for item in among)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in WRITING_METHODS or name.endswith("_"):  # PyTorch's mark of writing in place
            raise refusal(refusals.SIDE_EFFECT)
        member = self._tape.once(lambda: getattr(_plain(self), name))
        if callable(member):
            if name in RANDOM_METHODS:
                raise refusal(refusals.RANDOM)
            return lambda *given, **options: self._forward(member, *given, **options)
        return as_table(self._tape, member)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> object:
        return np.asarray(_plain(self), dtype, copy=copy)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *given: object, **options: object
    ) -> object:
        if method == "at":
            raise refusal(refusals.SIDE_EFFECT)
        return self._forward(getattr(ufunc, method), *given, **options)

    def __array_function__(
        self, function: Routine, _types: object, given: Sequence[object], options: dict[str, object]
    ) -> object:
        if function in (np.copyto, np.put, np.place, np.putmask):
            raise refusal(refusals.SIDE_EFFECT)
        return self._forward(function, *given, **options)

    @classmethod
    def __torch_function__(
        cls,
        function: Routine,
        _types: object,
        given: Sequence[object],
        options: dict[str, object] | None = None,
    ) -> object:
        return function(*_plain(given), **{k: _plain(v) for k, v in (options or {}).items()})

    def _forward(self, function: Routine, *given: object, **options: object) -> object:
        if options.get("out") is not None:
            raise refusal(refusals.SIDE_EFFECT)
        options = {name: _plain(value) for name, value in options.items()}
        return as_table(self._tape, self._tape.once(lambda: function(*_plain(given), **options)))


def _is_pandas(array: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(array, pandas.Series | pandas.DataFrame)


def _is_labelled(array: Any) -> bool:
    """Whether `array[i]` may be something other than its row number `i`."""
    if _is_pandas(array):
        positions = sys.modules["pandas"].RangeIndex(len(array))
        return array.ndim > 1 or not array.index.equals(positions)
    return hasattr(type(array), "column_names")  # Arrow's tables give a column


def _forward_operator(name: str, reflected: bool) -> None:
    function, order = getattr(operator, f"__{name}__"), -1 if reflected else 1
    setattr(Table, f"__{'r' * reflected}{name}__", lambda *a: a[0]._forward(function, *a[::order]))


for _name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    _forward_operator(_name, reflected=False)
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _forward_operator(_name, reflected=False)
    _forward_operator(_name, reflected=True)
    setattr(Table, f"__i{_name}__", Table.__setitem__)


class _Choice:
    def __getitem__(self, key: object) -> Any:
        if type(key) is Traced:
            return _choose(self, key)
        return super().__getitem__(key)  # type: ignore[misc]


class TupleTable(_Choice, tuple[object, ...]):
    """A tuple that a traced value may index."""

    __class__ = tuple  # type: ignore[assignment]


class ListTable(_Choice, list[object]):
    """A list that a traced value may index."""

    __class__ = list  # type: ignore[assignment]


def _choose(items: Any, index: Traced) -> object:
    """`items[index]` for a short list or tuple, as a chain of selects."""
    if not 0 < len(items) <= _LONGEST_LIST:
        raise refusal(
            f"a traced value can index a list of 1 to {_LONGEST_LIST} items, not {len(items)}: "
            "capture an array instead"
        )
    tape = index.tape
    node, valid = _checked(tape, index, tape.literal(len(items), INT64))
    result = items[0]
    for at, item in enumerate(items):
        hit = tape.add(rules.HIT, node, tape.literal(at, INT64))
        result = where(tape, Traced(tape, hit, rules.HIT.dtype), item, result)
    return _zero_unless(Traced(tape, valid, rules.HIT.dtype), result)


def _zero_unless(ok: Traced, value: Any) -> object:
    if isinstance(value, tuple):
        parts, names = [_zero_unless(ok, part) for part in value], getattr(value, "_fields", None)
        return record_of(names, parts) if names else TupleTable(parts)
    return where(ok.tape, ok, value, np.zeros((), value.dtype)[()])


def _checked(tape: Tape, index: object, extent: int) -> tuple[int, int]:
    """The nodes of an index counted from the start, and of whether to read there."""
    if not isinstance(index, Traced | int | np.integer):
        raise refusal(f"beside a traced index there can only be integers, not {index!r}")
    dtype: DType = np.dtype(classify(tape, index)[1])
    if dtype.kind not in "iu":
        raise refusal(f"an index must be an integer, not {dtype}: write `up.cast(i, np.int64)`")
    given = node_of(tape, index, INT64)
    position = tape.add(rules.WRAPPED, given, extent) if dtype.kind == "i" else given
    message = BAD_UNSIGNED_INDEX if dtype == UINT64 else BAD_INDEX
    within = tape.add(rules.WITHIN, position, extent)
    return position, tape.check(within, IndexError, message, given, extent)


def _plain(value: Any) -> Any:
    """An argument for the array's own library."""
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if type(value) is Traced or (type(value) is Table and value._indices):
        raise refusal(refusals.WHOLE_ARRAY)
    return value._array if type(value) is Table else value
