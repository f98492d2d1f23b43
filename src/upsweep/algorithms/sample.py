"""A draw from each row of logits. backends/sampling.py has the method."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import as_integer, index_dtype, kind_of
from upsweep.call.operand import Operand, Shape, constant_of, converted
from upsweep.call.results import output
from upsweep.call.scalars import host_or_device
from upsweep.compose import random_numbers
from upsweep.compose.accumulator import accumulator
from upsweep.compose.axes import along
from upsweep.compose.seeds import read_seed
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, bits_of
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import DENSE, POSITIONS, View
from upsweep.ir.backend import NOT_FINITE, NOTHING_TO_DRAW
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, UINT64, DType
from upsweep.memory.streams import StreamLike
from upsweep.symbolic.primitives import pure
from upsweep.typing import DTypeLike, Out, SequenceLike

_MOST = 2**31 - 1  # rows, and logits in one
_LEAST_FLOAT, _GREATEST_FLOAT = 2.0**-126, float(np.finfo(np.float32).max)
_ALL = 2**63 - 1


class _Option(NamedTuple):
    name: str
    dtype: DType
    off: int
    most: float
    allowed: str


_TEMPERATURE = _Option("temperature", FLOAT32, 1, _GREATEST_FLOAT, "finite and not negative")
_TOP_K = _Option("top_k", INT64, 0, _ALL, "from 0 to 2**63 - 1")
_TOP_P = _Option("top_p", FLOAT32, 1, 1, "from 0 to 1")
_MIN_P = _Option("min_p", FLOAT32, 0, 1, "from 0 to 1")


def sample(
    logits: SequenceLike,
    *,
    seed: SequenceLike,
    temperature: SequenceLike = 1.0,
    top_k: SequenceLike | None = None,
    top_p: SequenceLike | None = None,
    min_p: SequenceLike | None = None,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> Any:
    """An index for each row of the last axis, drawn from `softmax(logits / temperature)`.

    `top_k`, `top_p` and `min_p` then apply in turn, each to what the last one left. Each option is
    a number, or an array with one for each row. So is `seed`, and then a row's draw depends on no
    other row. It is the same on every device.

    >>> logits = np.log([[0.5, 0.1, 0.4], [0.1, 0.2, 0.7]])
    >>> up.sample(logits, seed=[3, 4], temperature=[1.0, 0.0], top_p=0.8)
    array([2, 2])
    """
    if seed is None or isinstance(seed, (str, tuple, np.random.Generator)):
        raise TypeError(f"`seed` must be an integer or an array of them, not {type(seed).__name__}")
    arrays = (logits, seed, temperature, top_k, top_p, min_p)
    call = Call("sample", *arrays, out=out, like=like, stream=stream)
    x = _read_logits(call, logits)
    shape, width = x.shape[:-1], x.shape[-1]
    index = index_dtype(dtype, width)
    pairs = (_TEMPERATURE, temperature), (_TOP_K, top_k), (_TOP_P, top_p), (_MIN_P, min_p)
    options = [_read_option(call, option, value, shape) for option, value in pairs]
    randoms = _randoms(call, seed, shape)

    if call.device == HOST:
        call.keep_originals()
    target, result = output(call, out, index, shape)
    if target.size:
        view, stride = _in_float32(call, x)
        scales, filters = fused(_scale, options[0]), fused(_filters, *options)
        row = f"{'flat ' * (len(shape) > 1)}row {{value}} of `logits`"
        record, not_finite = call.fault(ValueError, f"{row} holds NaN or +inf")
        _, nothing = call.fault(ValueError, f"{row} is all -inf: nothing to draw")
        faults = record, not_finite, nothing
        tokens = lambdas.writer(_checked_token, target.view, (INT64,), POSITIONS, *faults, index)
        call.backend.sample(view, scales, filters, randoms, tokens, target.size, width, stride)
    return call.finish(result)


def _read_logits(call: Call, logits: object) -> Operand:
    x = call.read(logits, "logits")
    if x.item not in FLOATS:
        raise TypeError(f"`logits` must hold floats, not {x.item}")
    if x.live:
        raise TypeError("`logits` cannot be a Bounded")
    if not x.shape or not x.shape[-1]:
        raise ValueError(f"`logits` has shape {x.shape}: its last axis has nothing to draw")
    if x.shape[-1] > _MOST or math.prod(x.shape[:-1]) > _MOST:
        raise ValueError(f"`logits` has shape {x.shape}: rows must be fewer and shorter than 2**31")
    return x


def _in_float32(call: Call, x: Operand) -> tuple[View, int]:
    """A reader of the logits, and the distance from one row to the next."""
    view, stride = x.view, x.shape[-1]
    if x.item == FLOAT64:  # rounding would lose the differences between logits far from zero
        rows, greatest = along(call, x, -1), accumulator(call, FLOAT64, maximum, None, None)
        maxima = call.temporary(FLOAT64, rows.shape).view
        rows.reduce(view, greatest.operator, None, greatest.identity, maxima)
        maxima = access.repeated(maxima, stride)
        view = fused(lambda v, top: v - top if top > -np.inf else v, view, maxima)
    elif x.columns and len(x.shape) == 2 and x.columns[0].strides[1] == x.columns[0].dtype.itemsize:
        (column,) = x.columns  # rows such as those of `logits[:, -1]` still load as vectors
        view = View(DENSE[column.dtype][not column.address & 15], (column.address,), x.columns)
        stride = column.strides[0] // column.strides[1]
    return converted(view, x.item, FLOAT32), stride


def _read_option(call: Call, option: _Option, value: object, shape: Shape) -> View:
    name = option.name
    if isinstance(value, (str, tuple)):
        raise TypeError(f"`{name}` must be a number or an array, not {type(value).__name__}")
    given = host_or_device(call, option.off if value is None else value, name)
    if not isinstance(given, Operand):
        return constant_of(option.dtype, pure(_checked_bits, given, option)).view
    sharing = _rows_for_each(given, option.dtype, shape, name)
    fault = call.fault(ValueError, f"item {{value}} of `{name}` must be {option.allowed}")
    return access.repeated(fused(_checked_option, given.view, POSITIONS, *fault, option), sharing)


def _checked_bits(value: Any, option: _Option) -> tuple[int, ...]:
    if option.dtype == INT64 or value.__class__ is int:
        value = as_integer(value, option.name)
    elif kind_of(np.asarray(value).dtype) in "iuf":
        value = float(value)
    else:
        raise TypeError(f"`{option.name}` must be a real number, not {type(value).__name__}")
    if not 0 <= value <= option.most:
        raise ValueError(f"`{option.name}` must be {option.allowed}, not {value}")
    return tuple(bits_of(option.dtype.type(value)))


def _rows_for_each(x: Operand, dtype: DType, shape: Shape, name: str) -> int:
    """How many rows share each item of an array over their leading axes."""
    kinds, wanted = ("iu", "integers") if dtype == INT64 else ("iuf", "real numbers")
    if isinstance(x.item, RecordType) or (kind_of(x.item) not in kinds and x.size):
        raise TypeError(f"`{name}` must hold {wanted}, not {x.item}")
    if x.shape != shape[: len(x.shape)]:
        raise ValueError(f"`{name}` has shape {x.shape}, but the rows of `logits` have {shape}")
    return math.prod(shape[len(x.shape) :])


def _randoms(call: Call, seed: object, shape: Shape) -> View:
    given = host_or_device(call, seed, "seed")
    if isinstance(given, Operand):
        sharing = _rows_for_each(given, INT64, shape, "seed")
        seeds = access.repeated(converted(given.view, given.item, INT64), sharing)
        seeds = access.gathered(seeds, fused(lambda position: position >> 32, POSITIONS))
    else:
        seeds, sharing = read_seed(call, given), math.prod(shape)
    return fused(random_numbers.for_sampling, POSITIONS, seeds, sharing)


def _checked_option(x: Traced, at: Traced, record: Traced, what: Traced, option: _Option) -> object:
    x = x if x.dtype == FLOAT64 else cast(x, option.dtype)
    is_allowed = check((x >= 0) & (x <= option.most), record, what, at, 0)
    return cast(np.where(is_allowed, x, option.off), option.dtype)


def _scale(temperature: Traced) -> object:
    """Neither 0 nor infinity, which would make NaN of some logits."""
    scale = math.log2(math.e) / temperature
    return np.where(scale > _LEAST_FLOAT, np.minimum(scale, _GREATEST_FLOAT), _LEAST_FLOAT)


def _filters(temperature: Traced, top_k: Traced, top_p: Traced, min_p: Traced) -> object:
    k = np.where(temperature == 0, 1, np.where(top_k == 0, _ALL, top_k))
    # Less its rounding error, so that 0.3 keeps three of ten equal tokens, not four.
    share = cast(cast(top_p, FLOAT64) * (2.0**64 - 2.0**41), UINT64)
    margin = temperature * random_numbers.logarithm(min_p, FLOAT32)
    return k, np.where(top_p < 1, share, 2**64 - 1), np.where(min_p > 0, margin, -np.inf)


def _checked_token(
    token: Traced, row: Traced, record: Traced, not_finite: Traced, nothing: Traced, index: DType
) -> object:
    check(token != NOT_FINITE, record, not_finite, row, 0)
    check(token != NOTHING_TO_DRAW, record, nothing, row, 0)
    return cast(np.maximum(token, 0), index)
