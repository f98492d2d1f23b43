"""Scalars, lists and stored values keep their value, or are refused."""

import datetime
import operator
from collections import deque

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import raised_by, same

B = 2**53
LAST_DAY = np.array(["9999-12-31"], "M8[D]")
STAMPS = np.array([1, 500, 900], "M8[ns]")


def test_a_date_never_wraps_in_a_finer_unit(backend):
    day, stamps = backend.put((LAST_DAY, STAMPS))
    raised_by(lambda: up.merge(day, stamps), ValueError, r"`a` holds a datetime64\[D\] item")
    raised_by(lambda: up.copy(day, out=backend.empty(1, "M8[ns]")), ValueError, "`out` has dtype")
    raised_by(lambda: up.reduce(day, up.maximum, init=STAMPS[0]), ValueError, "`init` makes")
    same(backend, up.searchsorted(stamps, day), [3])
    same(backend, up.count(stamps, lambda v: v < datetime.date.max), np.int64(3))
    for call in (
        lambda: up.transform(lambda v: np.minimum(v, LAST_DAY[0]), stamps),
        lambda: up.transform(lambda v: np.where(v == v, v, LAST_DAY[0]), stamps),
        lambda: up.select(stamps, np.isnat, size=2, fill_value=datetime.date.max),
        lambda: up.copy([LAST_DAY[0], STAMPS[0]]),
        lambda: up.searchsorted(backend.put(np.zeros(1, "m8[s]")), datetime.timedelta.max),
    ):
        with pytest.raises(ValueError, match="cannot hold"):
            call()


def test_a_function_checks_a_unit_only_on_the_path_it_takes(backend):
    day, stamps = backend.put((LAST_DAY, STAMPS))
    same(backend, up.transform(lambda a, b: min(a, b), day, stamps), STAMPS)
    same(backend, up.transform(lambda a, b: min(b, a), day, stamps), STAMPS)
    for f in lambda a, b: max(a, b), lambda a, b: max(b, a), operator.sub:
        raised_by(lambda f=f: up.transform(f, day, stamps), ValueError, "cannot hold it")


def test_months_meet_weeks_and_nat_stays_last(backend):
    months = np.array(["1970-01", "1970-02", "NaT"], "M8[M]")
    weeks = np.array(["1970-01-01", "1970-01-29", "1970-02-05", "NaT"], "M8[W]")
    same(backend, up.searchsorted(*backend.put((weeks, months))), [0, 2, 3])
    same(
        backend,
        up.transform(operator.eq, *backend.put((months[:, None], weeks))),
        np.diag([1, 0, 0, 0])[:3] > 0,
    )


def test_a_time_with_a_zone_is_its_instant(backend):
    zone = datetime.timezone(datetime.timedelta(hours=9))
    hours = backend.put(np.arange(12).astype("M8[h]"))
    same(
        backend, up.searchsorted(hours, datetime.datetime(1970, 1, 1, 11, tzinfo=zone)), np.int64(2)
    )


@pytest.mark.parametrize("kind", [list, deque])
def test_integers_in_a_list_never_pass_through_floats(kind):
    assert up.unique_values(kind([2**63 + 1, 7, 2**63])).tolist() == [7, 2**63, 2**63 + 1]
    assert up.copy(kind([[np.uint64(B + 1)], [-1]])).tolist() == [[B + 1], [-1]]
    assert up.copy(kind([np.uint64([B + 1]), np.int8([-1])])).tolist() == [[B + 1], [-1]]
    assert up.copy(kind([B, 2**70, 0.5])).tolist() == [B, 2**70, 0.5]
    for items in [2**63, -1], [B + 1, 0.5], [[B + 1], np.ones(1)], [2**64], [B + 1, 1j]:
        with pytest.raises(ValueError, match=r"`x` is a .* that no one type holds"):
            up.copy(kind(items))


def test_a_list_of_times():
    days = [datetime.date(2020, 1, 2), np.datetime64("2020-01-01T12")]
    assert up.argsort(days).tolist() == [1, 0]
    for items in [np.timedelta64(1, "s"), 3], [np.timedelta64(1, "s"), days[1]]:
        with pytest.raises(ValueError, match="no one type holds"):
            up.copy(items)


def test_an_empty_list_takes_the_type_of_the_other_side():
    for x in np.array([B + 1]), STAMPS, np.uint64([2**64 - 1]):
        for found in (
            up.set_difference(x, []),
            up.merge([], x),
            up.merge_by_key(x, x, [], []).values,
        ):
            np.testing.assert_array_equal(found, x, strict=True)
        assert not up.isin(x, []).any()
        assert not up.searchsorted([], x).any()


def test_a_mask_inside_a_list_or_a_wrapper_is_refused():
    masked = np.ma.array([1, 2], mask=[0, 1])

    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return masked

    for x in [masked, masked], [[masked]], [1.0, np.ma.masked], Wrapper(), [Wrapper()]:
        with pytest.raises(TypeError, match="`x` is a masked array, or holds one"):
            up.reduce(x)


def test_a_scalar_is_held_exactly_or_refused(backend):
    floats, narrow = backend.put((np.ones(2), np.ones(2, np.int8)))
    for call in (
        lambda: up.select(floats, np.isnan, size=2, fill_value=B + 1),
        lambda: up.reduce(floats, up.minimum, init=B + 1),
        lambda: up.copy(up.views.constant(np.int64(B + 1), 2, dtype=float), like=floats),
        lambda: up.copy(up.views.constant(STAMPS[0], 2, dtype="M8[s]"), like=floats),
        lambda: up.searchsorted(narrow, 2**70),
    ):
        with pytest.raises(ValueError, match="cannot hold"):
            call()
    same(backend, up.searchsorted(floats, 2**70), np.int64(2))
    for value in 300, 0.5, np.nan:
        fill = backend.put(np.array(value))
        raised_by(
            lambda fill=fill: up.gather(narrow, narrow, where=lambda i: i < 0, fill_value=fill),
            ValueError,
            "`fill_value` .* int8 cannot hold",
        )


def test_an_integer_is_never_stored_wrapped(backend):
    places, fits, wraps = backend.put((np.arange(2), np.array([1, 127]), np.array([1, 300])))
    mask = backend.put(np.ones(2, bool))
    for store in (
        lambda x, target: up.copy(x, out=target),
        lambda x, target: up.scatter(target, places, x),
        lambda x, target: up.scatter(target, places, x, op=up.maximum),
        lambda x, target: up.scatter(up.views.reverse(target), up.views.reverse(places), x),
        lambda x, target: up.masked_scatter(target, mask, x),
    ):
        target = backend.put(np.zeros(2, np.int8))
        raised_by(lambda: store(wraps, target), ValueError, "int8, which cannot hold 300")  # noqa: B023
        assert backend.is_gpu or not target.any()
        target = backend.put(np.zeros(2, np.int8))
        store(fits, target)
        same(backend, target, [1, 127])


def test_counting_from_an_array_never_wraps(backend):
    def counted(n, start, step, dtype):
        start, step = backend.put((np.array(start), np.array(step)))
        return up.copy(up.views.counting(n, start=start, step=step, dtype=dtype), like=backend.like)

    same(backend, counted(3, 127, -127, np.int8), [127, 0, -127])
    same(backend, counted(2, 2**64 - 2, 1, np.uint64), [2**64 - 2, 2**64 - 1])
    raised_by(lambda: counted(4, 127, -127, np.int8), ValueError, "cannot hold the last item")
    raised_by(lambda: counted(2, 127, 1, np.int8), ValueError, "cannot hold the last item")


def test_a_key_sees_the_haystack_in_its_own_type(backend):
    def hashed(v):
        return v * 2654435761

    x = np.arange(50, dtype=np.uint32)
    x = x[np.argsort(hashed(x))]
    haystack, needles = backend.put((x, x.astype(np.int64)))
    same(backend, up.searchsorted(haystack, needles, key=hashed), np.arange(50))
    raised_by(lambda: up.searchsorted(haystack, -1, key=hashed), ValueError, "`needles` holds -1")
    long = backend.put(np.array([1, -B, B + 1]))
    same(backend, up.searchsorted(long, float(B), key=abs, side="right"), np.int64(2))


def test_records_of_mixed_types_in_both_directions(backend):
    haystack = backend.put((np.array([B + 1, B, B]), np.uint64([0, 1, 2**63])))
    needles = backend.put((np.array([B, B, B + 2], float), np.array([-1, 2, 0])))
    same(backend, up.searchsorted(haystack, needles, descending=[True, False]), [1, 2, 0])


def test_arrays_and_vectors_compare_and_store_exactly():
    x = up.asarray([B + 1, 3], memory="host")
    assert (x > float(B)).tolist() == (x != np.array([B, 3.0])).tolist() == [True, False]
    assert (up.asarray([float(B)], memory="host") < B + 1).tolist() == [True]
    vector, records = up.Vector(np.int8), up.Vector([("a", np.int8), ("t", "M8[ns]")])
    for call in (
        lambda: vector.extend(np.array([300])),
        lambda: vector.append(np.array(300)),
        lambda: records.append((0.5, STAMPS[0])),
        lambda: records.extend([(1, LAST_DAY[0])]),
        lambda: up.asarray(np.array([300]), memory="host", dtype=np.int8),
        lambda: up.asarray(LAST_DAY, memory="host", dtype="M8[ns]"),
    ):
        with pytest.raises((ValueError, OverflowError), match="cannot hold"):
            call()
    assert not vector
    assert not records
    assert up.asarray([1.5], memory="host", dtype=int).tolist() == [1]


def test_descending_may_be_a_list(backend):
    team, score = backend.put((np.array([1, 0, 1]), np.array([5.0, 6.0, 7.0])))
    same(backend, up.argsort((team, score), descending=[False, True]), [1, 2, 0])
    same(backend, up.argsort(score, descending=[True]), [2, 1, 0])


def test_others_may_be_a_set():
    x = np.array([B, B + 1, 3])
    assert up.isin(x, {B + 1, 3}).tolist() == [False, True, True]
    assert up.isin((x, x), frozenset({(3, 3), (B, 0)})).tolist() == [False, False, True]
    assert not up.isin(x, set()).any()


@pytest.mark.parametrize("n", [5, 5000])
def test_a_negative_k_counts_from_the_end(backend, n):
    x = np.random.default_rng(0).integers(0, 9, n, np.int32)
    for k in -1, -3:
        for items, live in (backend.put(x), x), (up.Bounded(backend.put(x), n - 2), x[:-2]):
            place = np.argsort(live, kind="stable")[k]
            same(backend, up.kth(items, k), (live[place], place))
    raised_by(lambda: up.kth(up.Bounded(backend.put(x), 2), -3), ValueError, "`k` is -3")
