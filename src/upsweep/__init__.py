"""Parallel primitives for Python arrays, on GPU and CPU."""

from upsweep import views
from upsweep.algorithms.bounded import Bounded
from upsweep.algorithms.call import synchronize
from upsweep.algorithms.extremes import argmax, argmin, minmax
from upsweep.algorithms.gather import gather, masked_scatter, take_along_axis
from upsweep.algorithms.merge import merge, merge_by_key
from upsweep.algorithms.queries import (
    all,
    any,
    count,
    equal,
    find,
    is_sorted,
    is_sorted_until,
    mismatch,
)
from upsweep.algorithms.reduce import reduce
from upsweep.algorithms.runs import (
    reduce_by_key,
    run_length_encode,
    scan_by_key,
    unique_by_key,
    unique_consecutive,
)
from upsweep.algorithms.scan import scan
from upsweep.algorithms.search import isin, searchsorted
from upsweep.algorithms.select import nonzero, partition, select
from upsweep.algorithms.sets import (
    set_difference,
    set_intersection,
    set_symmetric_difference,
    set_union,
)
from upsweep.algorithms.shuffle import permutation, shuffle
from upsweep.algorithms.sort import argsort, sort, sort_by_key
from upsweep.algorithms.topk import kth, topk
from upsweep.algorithms.transform import adjacent_difference, copy, transform
from upsweep.arrays.graph_breaks import break_graphs_at as _break_graphs_at
from upsweep.cpu.threads import get_num_threads, set_num_threads
from upsweep.expr.operators import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    logaddexp,
    logical_and,
    logical_or,
    maximum,
    minimum,
    multiply,
)
from upsweep.expr.values import bitcast, cast

__all__ = [
    "Bounded",
    "add",
    "adjacent_difference",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "bitcast",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "copy",
    "count",
    "equal",
    "find",
    "gather",
    "get_num_threads",
    "is_sorted",
    "is_sorted_until",
    "isin",
    "kth",
    "logaddexp",
    "logical_and",
    "logical_or",
    "masked_scatter",
    "maximum",
    "merge",
    "merge_by_key",
    "minimum",
    "minmax",
    "mismatch",
    "multiply",
    "nonzero",
    "partition",
    "permutation",
    "reduce",
    "reduce_by_key",
    "run_length_encode",
    "scan",
    "scan_by_key",
    "searchsorted",
    "select",
    "set_difference",
    "set_intersection",
    "set_num_threads",
    "set_symmetric_difference",
    "set_union",
    "shuffle",
    "sort",
    "sort_by_key",
    "synchronize",
    "take_along_axis",
    "topk",
    "transform",
    "unique_by_key",
    "unique_consecutive",
    "views",
]

_break_graphs_at(globals(), set(__all__) - {"bitcast", "cast"})
