"""Every item of a result past 2^31 and 2^32 items. These need up to 65 GiB on the GPU."""

import pytest

import upsweep as up

pytestmark = [pytest.mark.gpu_only, pytest.mark.huge, pytest.mark.usefixtures("whole_gpu")]

SIZES = [2**31 + 1, 2**32 + 1]
CHUNK = 2**26
STEP = 1_000_000_007  # a prime that divides no size
LOW = -(2**30)  # from which 2^31 + 1 numbers fit in int32


def chunks(torch, n):
    for start in range(0, n, CHUNK):
        stop = min(start + CHUNK, n)
        yield slice(start, stop), torch.arange(start, stop, device="cuda")


def tabulated(torch, n, dtype, formula):
    x = torch.empty(n, dtype=dtype, device="cuda")
    for part, positions in chunks(torch, n):
        x[part] = formula(positions)
    return x


def scrambled(torch, n, dtype, formula):
    """The same items as `tabulated` gives, in another order."""
    return tabulated(torch, n, dtype, lambda i: formula(i * STEP % n))


def assert_follows(torch, x, n, formula):
    assert len(x) == n
    for part, positions in chunks(torch, n):
        assert torch.equal(x[part].long(), formula(positions)), part


def pairs(position):
    return LOW + (position >> 1)


@pytest.mark.parametrize("n", SIZES)
def test_sort(torch, n):
    assert_follows(torch, up.sort(scrambled(torch, n, torch.int32, pairs)), n, pairs)


def test_argsort(torch):
    n = SIZES[0]
    x = scrambled(torch, n, torch.int16, lambda i: i % 30_011)
    order = up.argsort(x)
    assert len(order) == n
    assert 0 <= order.min() <= order.max() < n
    # If (key, position) rises strictly, no position comes twice and the sort is stable.
    for start in range(0, n - 1, CHUNK):
        positions = order[start : start + CHUNK + 1]
        assert ((x[positions].long() << 40 | positions).diff() > 0).all(), start


@pytest.mark.parametrize("n", SIZES)
def test_scan(torch, n):
    x = scrambled(torch, n, torch.int8, lambda i: i % 101)
    totals, before = up.scan(x), 0
    for part, _ in chunks(torch, n):
        expected = x[part].cumsum(0) + before
        assert torch.equal(totals[part], expected), part
        before = expected[-1]


@pytest.mark.parametrize("limit", [0, 1, 15_000], ids=["all", "nearly all", "half"])
@pytest.mark.parametrize("n", SIZES)
def test_select(torch, n, limit):
    x = scrambled(torch, n, torch.int16, lambda i: i % 30_011)
    kept, count = up.select(x, lambda v: v >= limit), 0
    for items in x.split(CHUNK):
        expected = items[items >= limit]
        assert torch.equal(kept[count : count + len(expected)], expected), count
        count += len(expected)
    assert len(kept) == count


@pytest.mark.parametrize("n", SIZES)
def test_merge(torch, n):
    """Of every three items in the result, `b` gives the last."""
    a = tabulated(torch, n - n // 3, torch.int32, lambda i: pairs(i + i // 2))
    b = tabulated(torch, n // 3, torch.int32, lambda i: pairs(3 * i + 2))
    assert_follows(torch, up.merge(a, b), n, pairs)


@pytest.mark.parametrize("spacing", [1, 2001], ids=["counted", "sorted"])
@pytest.mark.parametrize("n", SIZES)
def test_unique(torch, n, spacing):
    x = scrambled(torch, n, torch.int32, lambda i: LOW + (i >> 12) * spacing)
    values, counts = up.unique_counts(x)
    distinct = (n >> 12) + 1
    assert_follows(torch, values, distinct, lambda i: LOW + i * spacing)
    assert_follows(torch, counts, distinct, lambda i: (n - (i << 12)).clamp(max=4096))


@pytest.mark.parametrize("n", SIZES)
def test_one_item_that_occurs_more_often_than_32_bits_count(torch, n):
    values, counts = up.unique_counts(torch.full((n,), 7, dtype=torch.int8, device="cuda"))
    assert (values.tolist(), counts.tolist()) == ([7], [n])
