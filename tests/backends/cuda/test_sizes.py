"""Sizes that the emulator cannot reach. The data is made and checked on the GPU."""

import pytest

import upsweep as up
from benchmarks.distributions import DISTRIBUTIONS, keys

pytestmark = pytest.mark.gpu_only

PAST_32_BITS = [2**30 + 1, 2**31 - 1, 2**31 + 1, 2**32 + 1]
CHUNK = 2**28


def bits(torch, tensor):
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


def comparable(torch, x):
    """The same order in a type that PyTorch can sort."""
    if x.dtype.is_signed:
        return x
    signed = bits(torch, x)
    return signed ^ torch.iinfo(signed.dtype).min


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    "dtype", ["int8", "bfloat16", "uint32", "float32", "int64", "uint64", "float64"]
)
def test_every_route_of_a_sort(torch, dtype, distribution):
    for n in 1000, 3001, 70_001, 2**20 + 3, 2**24 + 5:
        x = keys(distribution, dtype, n, xp=torch, device="cuda")
        # Adding zero makes -0.0 into 0.0, so that the two tie in PyTorch's radix sort as well.
        expected, order = torch.sort(comparable(torch, x) + 0, stable=True)
        assert torch.equal(comparable(torch, up.sort(x)), expected), n
        ordered, positions = up.sort_by_key(x, up.views.counting(n))
        assert torch.equal(positions, order), n
        assert torch.equal(bits(torch, ordered), bits(torch, x)[order]), n


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_large_descending_sort_carries_values_stably(torch, dtype, distribution):
    n = 2**23 + 1
    x = keys(distribution, dtype, n, xp=torch, device="cuda")
    positions = torch.arange(n, dtype=torch.int32, device="cuda")
    order = torch.sort(x + 0, stable=True, descending=True).indices
    assert torch.equal(up.sort_by_key(x, positions, descending=True).values, order.int())


@pytest.mark.parametrize("function", ["scan", "reduce"])
def test_float_totals_give_the_same_bits_100_times(torch, function):
    x = keys("normal", "float32", 2**24 + 77, xp=torch, device="cuda")
    total = getattr(up, function)
    first = total(x)
    exact = x.double().cumsum(0)
    error = first.double() - (exact if function == "scan" else exact[-1])
    assert error.abs().max() < 1e-5 * exact.abs().max()
    busy, ballast = torch.cuda.Stream(), torch.zeros(2**24, device="cuda")
    for run in range(100):
        with torch.cuda.stream(busy):  # a neighbour changes which blocks finish first
            ballast[: 2**17 * run].add_(1)
        assert torch.equal(bits(torch, total(x)), bits(torch, first))
    busy.synchronize()


def test_the_sum_of_a_map_view_stores_no_items(torch):
    x = torch.full((2**26,), 2.0, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    total = up.reduce(up.views.map(lambda v: v * v, x))
    assert torch.cuda.max_memory_allocated() - before < 2**20
    assert total.item() == 2**28


def three_ones(torch, n):
    x = torch.zeros(n, dtype=torch.int8, device="cuda")
    for position in 0, n // 2, n - 1:
        x[position] = 1
    return x


def holds_only(array, value) -> bool:
    return all((chunk == value).all().item() for chunk in array.split(CHUNK))


@pytest.mark.usefixtures("whole_gpu")
@pytest.mark.parametrize("n", PAST_32_BITS)
class TestPast32Bits:
    def test_scan(self, torch, n):
        totals = up.scan(three_ones(torch, n), dtype="int8")
        assert holds_only(totals[: n // 2], 1)
        assert holds_only(totals[n // 2 : -1], 2)
        assert totals[-1] == 3

    def test_merge_and_search(self, torch, n):
        a, b = (torch.zeros(size, dtype=torch.int8, device="cuda") for size in (n // 2, n - n // 2))
        a[-1:], b[-2:] = 1, 1
        merged = up.merge(a, b)
        assert holds_only(merged[:-3], 0)
        assert merged[-3:].tolist() == [1, 1, 1]
        needles = torch.tensor([0, 1, 2], dtype=torch.int8, device="cuda")
        assert up.searchsorted(merged, needles).tolist() == [0, n - 3, n]

    def test_sort_by_less(self, torch, n):
        ordered = up.sort(three_ones(torch, n), less=lambda a, b: a < b)
        assert holds_only(ordered[:-3], 0)
        assert ordered[-3:].tolist() == [1, 1, 1]

    def test_reduce(self, torch, n):
        x = three_ones(torch, n)
        assert up.reduce(x) == 3
        assert up.count(x, lambda v: v == 0) == n - 3
        x[-1] = 2
        assert up.argmax(x) == n - 1

    def test_nonzero(self, torch, n):
        (positions,) = up.nonzero(three_ones(torch, n))
        assert positions.tolist() == [0, n // 2, n - 1]

    def test_sort(self, torch, n):
        ordered = up.sort(three_ones(torch, n))
        assert holds_only(ordered[:-3], 0)
        assert holds_only(ordered[-3:], 1)

    def test_sort_moves_values(self, torch, n):
        values = torch.zeros(n, dtype=torch.int8, device="cuda")
        for mark, position in enumerate([0, n // 2, n - 1, 1, n - 2], start=1):
            values[position] = mark
        moved = up.sort_by_key(three_ones(torch, n), values).values
        assert [moved[0].item(), *moved[-4:].tolist()] == [4, 5, 1, 2, 3]
        assert holds_only(moved[1:-4], 0)


@pytest.mark.usefixtures("whole_gpu")
def test_a_scan_along_an_axis_past_32_bits(torch):
    ones = torch.ones((32769, 2, 65536), dtype=torch.int8, device="cuda")
    totals = up.scan(ones, axis=1, dtype="int8")
    for batches in totals.split(2048):
        assert (batches[:, 0] == 1).all()
        assert (batches[:, 1] == 2).all()


def test_a_million_tiny_segments_and_a_huge_one(torch, whole_gpu):
    counts = torch.full((1_000_001,), 3, device="cuda")
    counts[500_000] = 50_000_000
    offsets, numbers = up.offsets_from_counts(counts), torch.repeat_interleave(counts)
    assert torch.equal(up.expand(counts).segments, numbers)
    x = torch.randint(2**20, numbers.shape, device="cuda", dtype=torch.int32)
    order = torch.argsort(numbers << 32 | x, stable=True)
    assert torch.equal(up.argsort(x, offsets=offsets), order)
    before = torch.cat([offsets[:1], x.cumsum(0)])
    assert torch.equal(up.reduce(x, offsets=offsets), before[offsets].diff())
    assert torch.equal(up.scan(x, offsets=offsets), before[1:] - before[offsets][numbers])
