"""The named tuples that the functions return."""

from typing import Generic, NamedTuple

from upsweep.typing import ArrayT


class KeysValues(NamedTuple, Generic[ArrayT]):
    """Keys, and the value or row of each.

    >>> up.sort_by_key([7, 3], [0, 1]).values
    array([1, 0])
    """

    keys: ArrayT
    values: ArrayT


class ValuesIndices(NamedTuple, Generic[ArrayT]):
    """Items, and where each was.

    >>> up.topk([5, 9, 7], 2).indices
    array([1, 2])
    """

    values: ArrayT
    indices: ArrayT


class ValuesCounts(NamedTuple, Generic[ArrayT]):
    """Items, and how often each occurs.

    >>> up.unique_counts([6, 2, 6]).counts
    array([1, 2])
    """

    values: ArrayT
    counts: ArrayT


class ValuesInverse(NamedTuple, Generic[ArrayT]):
    """The distinct items, and which of them each input item is.

    >>> up.unique_inverse([6, 2, 6]).inverse_indices
    array([1, 0, 1])
    """

    values: ArrayT
    inverse_indices: ArrayT


class UniqueAll(NamedTuple, Generic[ArrayT]):
    """The distinct items, where each first occurs, the inverse, and the counts.

    >>> up.unique_all([6, 2, 6]).indices
    array([1, 0])
    """

    values: ArrayT
    indices: ArrayT
    inverse_indices: ArrayT
    counts: ArrayT


class CountsEdges(NamedTuple, Generic[ArrayT]):
    """A histogram's counts, and the edges of its bins.

    >>> up.histogram([0, 1, 4], 2).edges
    array([0., 2., 4.])
    """

    counts: ArrayT
    edges: ArrayT


class MinMax(NamedTuple, Generic[ArrayT]):
    """The least item and the greatest.

    >>> up.minmax([5, 9, 7]).max
    array(9)
    """

    min: ArrayT
    max: ArrayT


class Partition(NamedTuple, Generic[ArrayT]):
    """The kept items followed by the others, and how many were kept.

    >>> up.partition([5, 9, 7], lambda v: v > 6).count
    array(2)
    """

    items: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


class Expansion(NamedTuple, Generic[ArrayT]):
    """The segment of each item, and its rank within that.

    >>> up.expand([2, 1]).ranks
    array([0, 1, 0])
    """

    segments: ArrayT
    ranks: ArrayT
