"""The named tuples that the functions return."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", covariant=True)  # an array type, or `Bounded`


class KeysValues(NamedTuple, Generic[T]):
    """Keys, and the value or row of each.

    >>> up.sort_by_key([7, 3], [0, 1]).values
    array([1, 0])
    """

    keys: T
    values: T


class ValuesIndices(NamedTuple, Generic[T]):
    """Items, and where each was.

    >>> up.topk([5, 9, 7], 2).indices
    array([1, 2])
    """

    values: T
    indices: T


class ValuesCounts(NamedTuple, Generic[T]):
    """Items, and how often each occurs.

    >>> up.unique_counts([6, 2, 6]).counts
    array([1, 2])
    """

    values: T
    counts: T


class ValuesInverse(NamedTuple, Generic[T]):
    """The distinct items, and which of them each input item is.

    >>> up.unique_inverse([6, 2, 6]).inverse_indices
    array([1, 0, 1])
    """

    values: T
    inverse_indices: T


class UniqueAll(NamedTuple, Generic[T]):
    """The distinct items, where each first occurs, the inverse, and the counts.

    >>> up.unique_all([6, 2, 6]).indices
    array([1, 0])
    """

    values: T
    indices: T
    inverse_indices: T
    counts: T


class CountsEdges(NamedTuple, Generic[T]):
    """A histogram's counts, and the edges of its bins.

    >>> up.histogram([0, 1, 4], 2).edges
    array([0., 2., 4.])
    """

    counts: T
    edges: T


class MinMax(NamedTuple, Generic[T]):
    """The least item and the greatest.

    >>> up.minmax([5, 9, 7]).max
    array(9)
    """

    min: T
    max: T


class Partition(NamedTuple, Generic[T]):
    """The kept items followed by the others, and how many were kept.

    >>> up.partition([5, 9, 7], lambda v: v > 6).count
    array(2)
    """

    items: T
    count: T  # type: ignore[assignment]  # it hides `tuple.count`


class Expansion(NamedTuple, Generic[T]):
    """The segment of each item, and its rank within that.

    >>> up.expand([2, 1]).ranks
    array([0, 1, 0])
    """

    segments: T
    ranks: T
