"""The edges of a histogram and the bin of each item, rounded at every step as NumPy does."""

import math
import sys
from typing import Any, TypeAlias

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import as_count, kind_of
from upsweep.call.indexing import previous
from upsweep.call.operand import Operand, constant_of, converted
from upsweep.compose.comparison import comparable
from upsweep.compose.counting import write_min_max
from upsweep.expr import lambdas
from upsweep.expr.exact import nearest
from upsweep.expr.lambdas import fused
from upsweep.expr.lowering.exact import may_change
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast, integer_range
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere
from upsweep.ir.code import slot_of
from upsweep.ir.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from upsweep.symbolic.primitives import pure

_Ends: TypeAlias = tuple[tuple[DType, int], ...]  # the type and the bits of each

_AS_NUMPY = {BOOL: UINT8, BFLOAT16: FLOAT32}
_WIDEST_FLOAT32_SPAN = 2.0**127
_EXACT_INTEGERS = 2.0**53  # float64 holds all that are smaller


def uniform_bins(call: Call, x: Operand, bins: object, ends: object) -> tuple[Operand, Operand]:
    """The bin of each item, or -1, and the edges, for a number of equal bins.

    The edges must be read, since that may be what checks them.
    """
    bins = as_count(bins, "bins")
    if not bins:
        raise ValueError("`bins` must be at least 1")
    x, dtype = _as_numpy_type(x)
    if ends is None and x.size:
        edge_type = _floating(dtype)
        working = np.promote_types(edge_type, FLOAT32)  # a span that overflows is an error
        limits, spacing = _measured_range(call, x, bins, edge_type, working)
        spaced = limits
        passes_2_53 = True
    else:
        pair = _pair((0, 1) if ends is None else ends)
        edge_type, is_wide, passes_2_53, *numbers = pure(_given_range, *pair, dtype)
        spaced, limits = (access.zipped(*(_constant(*end) for end in two)) for two in numbers)
        # A guess in float16 would be several bins out, and a span that overflows would ruin it.
        working = FLOAT64 if is_wide else np.promote_types(edge_type, FLOAT32)
        spacing = fused(_spacing, spaced, bins, edge_type, working)

    fault = call.fault(ValueError, "the range is too narrow or too wide for {bound} equal bins")
    edges = Operand(
        fused(_checked_edge, POSITIONS, spaced, bins, edge_type, *fault), edge_type, (bins + 1,)
    )
    if call.backend.cpu:  # so that an error comes before anything is written
        edges = call.materialize(edges)

    may_round = passes_2_53 and may_change(dtype, FLOAT64)  # an item may round onto an edge
    index = INT32 if bins < 2**31 - 1 else INT64
    indices = fused(_uniform_bin, x.view, spacing, limits, bins, index, edge_type, may_round)
    return Operand(indices, INT64, x.shape, x.live), edges


def given_bins(call: Call, x: Operand, bins: object, ends: object) -> tuple[Operand, Operand]:
    """The same for an array of edges."""
    if isinstance(bins, (str, float)) or bins is None:
        raise TypeError(f"`bins` must be an integer or an array of edges, not {bins!r}")
    if ends is not None:
        raise ValueError("`range` has no meaning when `bins` gives the edges")
    given = call.read(bins, "bins")
    if given.live or not isinstance(given.item, np.dtype) or kind_of(given.item) not in "iuf":
        raise TypeError("`bins` must be an integer or an array of real numbers")
    if len(given.shape) != 1 or not given.size:
        raise ValueError(f"`bins` must be 1-d and not empty, but has shape {given.shape}")
    x, _ = _as_numpy_type(x)
    edges, _ = _as_numpy_type(given)
    fault = call.fault(ValueError, "`bins` must rise, but does not at position {value}")
    checks = fused(_check_rising, previous(edges.view), edges.view, POSITIONS, *fault)
    call.verify(checks, Length(edges.size))

    keys, edge_keys, _ = comparable(x, edges, ("x", "bins"))
    needles, haystack, count = keys.view, edge_keys.view, edges.size - 1
    indices = call.temporary(INT64, x.shape, x.live)
    if x.size:
        last = access.gathered(haystack, access.integer(count))
        writer = lambdas.writer(_bin_of, indices.view, (INT64,), needles, last, count)
        before = lambdas.operator(_at_most, haystack.form.fields)
        call.backend.search(
            haystack, Length(edges.size), needles, None, before, writer, call.length(x)
        )
    return indices, given


def _as_numpy_type(x: Operand) -> tuple[Operand, DType]:
    assert isinstance(x.item, np.dtype)
    dtype = _AS_NUMPY.get(x.item, x.item)
    return Operand(converted(x.view, x.item, dtype), dtype, x.shape, x.live), dtype


def _floating(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else FLOAT64


def _pair(ends: Any) -> tuple[Any, Any]:
    try:
        first, last = (end[()] if end.__class__ is np.ndarray else end for end in ends)
    except (TypeError, ValueError):
        raise TypeError(f"`range` must be a pair of numbers, not {ends!r}") from None
    if not all(isinstance(end, (int, float, np.integer, np.floating)) for end in (first, last)):
        raise TypeError(f"`range` must be a pair of numbers, not {ends!r}")
    if not pure(_is_range, first, last):
        raise ValueError(f"`range` must be finite and must not fall, but is {ends!r}")
    return first, last


def _is_range(first: Any, last: Any) -> bool:
    return bool(_is_finite(first) and _is_finite(last) and first <= last)


def _given_range(first: Any, last: Any, dtype: DType) -> tuple[DType, bool, bool, _Ends, _Ends]:
    """The edges' type; whether the span is wide, and passes 2^53; the ends; the limits."""
    if first == last:
        first, last = first - 0.5, last + 0.5
    spacing = _floating(np.result_type(first, last, 1.0))
    return (
        _floating(np.result_type(first, last, dtype)),
        float(last) - float(first) > _WIDEST_FLOAT32_SPAN,
        max(-float(first), float(last)) >= _EXACT_INTEGERS,
        tuple((spacing, slot_of(spacing.type(end))) for end in (first, last)),
        tuple((end.dtype, slot_of(end)) for end in _limits(first, last, dtype)),
    )


def _constant(dtype: DType, bits: int) -> View:
    return constant_of(dtype, (bits,)).view


def _is_finite(end: Any) -> bool:
    return abs(end if isinstance(end, int) else float(end)) <= sys.float_info.max


def _limits(first: float, last: float, dtype: DType) -> list[np.generic]:
    """The least and the greatest item in the range. Float ends round as NumPy rounds them."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            ends = [np.result_type(end, dtype).type(end) for end in (first, last)]
    else:
        first, last = (end.item() if isinstance(end, np.generic) else end for end in (first, last))
        low, high = integer_range(dtype)
        low, high = max(low, math.ceil(first)), min(high, math.floor(last))
        ends = [dtype.type(end) for end in ((low, high) if low <= high else (1, 0))]
    return ends


def _measured_range(
    call: Call, x: Operand, bins: int, dtype: DType, working: DType
) -> tuple[View, View]:
    """Readers of the ends, and of their `_spacing`, which is thus not computed for each item."""
    numbers = [call.scratch(each) for each in [dtype] * 4 + [working] * 3]
    fault = call.fault(ValueError, "`x` holds NaN or infinity, so it has no range: pass `range=`")
    out = access.zipped(*map(access.stored, numbers))
    out = lambdas.writer(_with_spacing, out, (dtype, dtype), bins, dtype, working)
    write_min_max(
        call, x, lambdas.writer(_nonempty_range, out, x.view.form.fields * 2, x.rows, dtype, *fault)
    )
    if call.backend.gpu:  # whose compiler then sees that all items read the same
        first = fused(lambda i: i & 0, POSITIONS)
        readers = [access.gathered(access.stored(number), first) for number in numbers]
    else:
        readers = list(map(everywhere, numbers))
    return access.zipped(*readers[:2]), access.zipped(*readers[2:])


def _nonempty_range(
    ends: tuple[Traced, ...], length: Traced, dtype: DType, record: Traced, what: Traced
) -> object:
    first, last = (cast(end, dtype) for end in ends)
    finite = check(np.isfinite(first) & np.isfinite(last), record, what, 0, 0)
    margin = np.where(ends[0] == ends[1], dtype.type(0.5), dtype.type(0))
    first, last = (first - margin, last + margin) if margin > 0 else (first, last)
    return np.where(finite & (length > 0), (first, last), (dtype.type(0), dtype.type(1)))


def _with_spacing(ends: tuple[Traced, ...], bins: Traced, dtype: DType, working: DType) -> object:
    return ends, _spacing(ends, bins, dtype, working)


def _spacing(ends: tuple[Traced, ...], bins: Traced, dtype: DType, working: DType) -> object:
    """The first edge and the step; and a guess at a bin, as `(item - low) * boost * scale`."""
    low, high = (cast(cast(end, dtype), working) for end in ends)
    # The reciprocal of a tiny span would overflow.
    boost = np.where(high - low < 2.0**-60, working.type(2.0**64), working.type(1))
    step = _step(ends, bins)  # as it was rounded, since the edges follow that
    boosted = cast(cast(step, np.promote_types(step.dtype, working)) * boost, working)
    return ends[0], step, low, boost, 1 / boosted


def _step(ends: tuple[Traced, ...], bins: Traced) -> Any:
    return (ends[1] - ends[0]) / cast(bins, ends[0].dtype)


def _left_edge(position: Traced, first: Traced, step: Traced, dtype: DType) -> Any:
    return cast(cast(position, first.dtype) * step + first, dtype)


def _edge(position: Traced, ends: tuple[Traced, ...], bins: Traced, dtype: DType) -> Any:
    """`numpy.linspace`, but for a step that rounds to 0, where some edges coincide in any case."""
    inner = _left_edge(position, ends[0], _step(ends, bins), dtype)
    return np.where(position == bins, cast(ends[1], dtype), inner)


def _checked_edge(
    position: Traced, ends: tuple[Traced, ...], bins: Traced, dtype: DType, *fault: Traced
) -> object:
    before, edge = (_edge(at, ends, bins, dtype) for at in (position - 1, position))
    record, what = fault
    check((position == 0) | (before < edge), record, what, position, bins)
    return edge


def _uniform_bin(
    item: Traced,
    spacing: tuple[Traced, ...],
    limits: tuple[Traced, ...],
    bins: Traced,
    index: DType,
    dtype: DType,
    may_round: bool,
) -> object:
    """A guess is within one of the bin. Its edges are quicker to compute than to look up."""
    (first, step, low, boost, scale), bins = spacing, cast(bins, index)
    scaled = (cast(cast(item, dtype), low.dtype) - low) * boost * scale
    guess: Any = np.maximum(np.minimum(cast(scaled, index), bins - 1), 0)
    left, right = (_left_edge(guess + side, first, step, dtype) for side in (0, 1))
    return cast(_corrected(item, limits, guess, left, right, bins, may_round), INT64)


def _corrected(
    item: Traced,
    limits: tuple[Traced, ...],
    guess: Traced,
    left: Traced,
    right: Traced,
    bins: Traced,
    may_round: bool,
) -> Any:
    value, excess = nearest(item, left.dtype) if may_round else (cast(item, left.dtype), 0)

    def reaches(edge: Traced) -> Any:
        return np.where(excess < 0, value > edge, value >= edge) if may_round else value >= edge

    place = guess - cast(~reaches(left) & (guess > 0), guess.dtype)
    place = place + cast(reaches(right) & (guess < bins - 1), guess.dtype)
    return np.where((item >= limits[0]) & (item <= limits[1]), place, -1)


def _check_rising(
    before: Traced, edge: Traced, position: Traced, record: Traced, what: Traced
) -> object:
    rises: Any = np.where(position == 0, edge, before) <= edge
    return check(rises, record, what, position, 0)


def _at_most(edge: Any, item: Any) -> Any:
    if not isinstance(edge, tuple):
        return edge <= item
    return (edge[0] < item[0]) | (edge[0] == item[0]) & (edge[1] <= item[1])


def _bin_of(edges_up_to: Traced, item: object, last: object, bins: Traced) -> object:
    return np.where(_at_most(item, last), np.minimum(edges_up_to, bins) - 1, -1)
