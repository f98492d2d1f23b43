"""Parallel primitives for Python arrays, on GPU and CPU."""

from upsweep import pickles as _pickles
from upsweep import views
from upsweep.algorithms.expand import expand, offsets_from_counts, repeat
from upsweep.algorithms.extremes import argmax, argmin, minmax
from upsweep.algorithms.gather import gather, masked_scatter, take_along_axis
from upsweep.algorithms.histogram import bincount, histogram
from upsweep.algorithms.merge import merge, merge_by_key
from upsweep.algorithms.mode import mode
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
from upsweep.algorithms.results import (
    CountsEdges,
    Expansion,
    KeysValues,
    MinMax,
    Partition,
    UniqueAll,
    ValuesCounts,
    ValuesIndices,
    ValuesInverse,
)
from upsweep.algorithms.runs import (
    group_reduce,
    reduce_by_key,
    run_length_encode,
    scan_by_key,
    unique_by_key,
    unique_consecutive,
)
from upsweep.algorithms.sample import sample
from upsweep.algorithms.scan import scan
from upsweep.algorithms.scatter import scatter
from upsweep.algorithms.search import index_of, isin, searchsorted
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
from upsweep.algorithms.unique import unique_all, unique_counts, unique_inverse, unique_values
from upsweep.backends.cpu.runtime.threads import get_num_threads, set_num_threads
from upsweep.call.bounded import Bounded
from upsweep.call.errors import synchronize
from upsweep.call.profiling import annotate_if_asked as _annotate_if_asked
from upsweep.containers.array import Array
from upsweep.containers.futures import Future, submit
from upsweep.containers.transfer import asarray, empty
from upsweep.containers.vector import Vector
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
from upsweep.interop.graph_breaks import break_graphs_at as _break_graphs_at
from upsweep.memory.allocators import use_allocator
from upsweep.replay.store import replay_all as _replay_all

__version__ = "0.2.0"

__all__ = [
    "Array",
    "Bounded",
    "CountsEdges",
    "Expansion",
    "Future",
    "KeysValues",
    "MinMax",
    "Partition",
    "UniqueAll",
    "ValuesCounts",
    "ValuesIndices",
    "ValuesInverse",
    "Vector",
    "add",
    "adjacent_difference",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "bincount",
    "bitcast",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "copy",
    "count",
    "empty",
    "equal",
    "expand",
    "find",
    "gather",
    "get_num_threads",
    "group_reduce",
    "histogram",
    "index_of",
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
    "mode",
    "multiply",
    "nonzero",
    "offsets_from_counts",
    "partition",
    "permutation",
    "reduce",
    "reduce_by_key",
    "repeat",
    "run_length_encode",
    "sample",
    "scan",
    "scan_by_key",
    "scatter",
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
    "submit",
    "synchronize",
    "take_along_axis",
    "topk",
    "transform",
    "unique_all",
    "unique_by_key",
    "unique_consecutive",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "use_allocator",
    "views",
]

_calls = set(__all__) - {"bitcast", "cast"}
_replay_all(globals(), _calls, "upsweep.algorithms")
_annotate_if_asked(globals(), _calls)
_break_graphs_at(globals(), _calls)
_pickles.use_public_paths(__name__)
_pickles.use_public_paths(views.__name__)
_pickles.map_old_paths()
