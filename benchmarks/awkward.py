"""Inputs chosen to slow our GPU kernels: `python -m benchmarks.awkward [PATTERN...]`.

Each was written from reading a kernel, and aims at a sample, a threshold, a cache or a division of
work. Results are checked first. It fails if any takes more than twice PyTorch's time.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from functools import partial
from typing import Any

import torch
from torch import Tensor

import upsweep as up
from benchmarks.distributions import is_first_sampled
from benchmarks.harness import report
from benchmarks.harness.machines import open_for_wall_time
from benchmarks.harness.measure import measure
from benchmarks.harness.results import OURS
from benchmarks.rows import Data, Row, in_rows
from benchmarks.rows.selection import top_of_rows

SIZE = 1 << 24
LEAST_RATIO = 0.5
BINS = 1 << 20
_GOLDEN = 0x9E3779B9  # of include/partitions.cuh

Draw = Callable[[Data], Tensor]


def _row(
    name: str,
    inputs: Callable[[Data], tuple[Any, ...]],
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    target: float | None = LEAST_RATIO,
) -> Row:
    peers = {"torch": lambda _, *arrays: theirs(*arrays)}
    return Row(name, name, inputs, theirs, ours, peers, target=target)


def _alone(draw: Draw) -> Callable[[Data], tuple[Tensor]]:
    return lambda data: (draw(data),)


def _narrow_where(data: Data, is_narrow: Tensor) -> Tensor:
    """Keys that share their top 34 bits, among keys that use all 64."""
    return torch.where(is_narrow, (5 << 40) + data.below(30, stream=1), data.words())


def _sampled_if_the_clock_stood_still(data: Data) -> Tensor:
    """The positions that include/sort/samples.cuh would then read."""
    sample = data.positions()[:4096]
    bits = sample * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ (bits >> 32) % 2**32) * (0xD1B54A32D192ED03 - 2**64)
    places = sample * data.n // 4096 + ((bits >> 32) % 2**32 * (data.n // 4096) >> 32)
    return torch.isin(data.positions(), places)


def _with_rare(data: Data, keys: Tensor, count: int, rare: Tensor | int) -> Tensor:
    """`count` of the keys are replaced, too few for a sample to find."""
    return torch.where(data.positions() % max(1, data.n // count) == 1, rare, keys)


KEYS: dict[str, Draw] = {
    "narrow between fixed samples": lambda d: _narrow_where(
        d, ~_sampled_if_the_clock_stood_still(d)
    ),
    "narrow last fifth": lambda d: _narrow_where(d, d.positions() > d.n * 4 // 5),
    "narrow run too rare to sample": lambda d: _narrow_where(d, d.below(10, stream=2) == 0),
    "one key beside a heavy one": lambda d: _with_rare(d, d.words() * d.below(1, stream=1), 1, 1),
    "16 values and one more": lambda d: _with_rare(d, d.words(d.below(4)), 1, 0),
    "too many strays to list": lambda d: _with_rare(d, d.below(12), 300, d.words(stream=1)),
    "two fields, one overflows": lambda d: _with_rare(
        d, d.below(12) << 32 | d.below(26, stream=1), 1, 2**31
    ),
    "clusters of 4,096": lambda d: d.words(d.below(d.n.bit_length()) >> 13) ^ d.below(20, stream=1),
    "narrow but for both extremes": lambda d: torch.cat(
        [d.below(12)[2:], torch.tensor([-(2**63), 2**63 - 1], device=d.device)]
    ),
    "any number of bits": lambda d: d.words() >> d.below(6, stream=1),
    "all equal": lambda d: d.positions() * 0,
}


def _periodic(data: Data, period: int, width: int) -> Tensor:
    """The greatest items rise, and all fall to a few of a block's threads."""
    rank = data.positions() % width
    return torch.where(rank % period < period // 2 - 1, rank + 1, -1).float()


# Values of k and widths: by rank sort and by sample sort, each without and with group maxima.
_TOPS = (16, 1024), (128, 16_000), (100, SIZE), (256, 65_000), (2048, 262_144), (4096, SIZE // 8)
SCORES: dict[str, Callable[[Data, int, int], Tensor]] = {
    "random": lambda data, *_: data.unit().float(),
    "period 512": lambda data, width, _: _periodic(data, 512, width),
    "period 32": lambda data, width, _: _periodic(data, 32, width),
    "rising": lambda data, width, _: (data.positions() % width).float(),
    "two values": lambda data, *_: data.below(1).float(),
    "steps of 256": lambda data, *_: (data.words(data.positions() >> 8) >> 40).float(),
}


def _misleading(data: Data, width: int, k: int) -> Tensor:
    return data.unit().float() + is_first_sampled(data.positions() % width, k)


def _in_one_partition(data: Data) -> Tensor:
    """Bins that include/partitions.cuh gives to the same block."""
    high = data.below(10)
    return (high << 7 | -(high * _GOLDEN % 2**32 >> 25) % 128) * 8 + data.below(3, stream=1)


def _in_one_slot(data: Data) -> Tensor:
    """Two common bins that share a slot of the cache of kernels/histogram.cuh."""
    high = data.below(1) + 1
    return high << 12 | -(high * _GOLDEN % 2**32 >> 20) % 4096


PLACES: dict[str, Draw] = {
    "one place": lambda data: data.positions() * 0 + BINS - 1,
    "one partition": _in_one_partition,
    "one cache slot": _in_one_slot,
    "stride 4,096": lambda data: data.below(8) << 12,
    "runs of 16": lambda data: data.words(data.positions() >> 4) % BINS,
    "uniform": lambda data: data.below(20),
}


def _cut_at(data: Data, *cuts: Tensor) -> Tensor:
    ends = data.positions()[:1]
    return torch.cat([ends, *cuts, ends + data.n])


OFFSETS: dict[str, Draw] = {
    "one segment": _cut_at,
    "one long, many short": lambda d: _cut_at(d, d.positions()[: d.n // 2 : 100]),
    "nearly all empty": lambda d: _cut_at(d, d.positions()[: d.n // 16] * 0 + d.n // 3),
    "pairs": lambda d: _cut_at(d, d.positions()[2::2]),
    "just past a tile": lambda d: _cut_at(d, d.positions()[::8193]),
}


def _key_rows(title: str, width: int, data: Data) -> tuple[Tensor]:
    return (in_rows(KEYS[title](data), width),)


def _among_themselves(draw: Draw, data: Data) -> tuple[Tensor, Tensor]:
    return draw(data).sort().values, draw(data)


def _scatter_add(target: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return up.scatter(target.clone(), places, values, op=up.add)


def _updates(draw: Draw, dtype: str, data: Data) -> tuple[Tensor, Tensor, Tensor]:
    values = data.addends(dtype)
    return values.new_zeros(BINS), draw(data), values


def _rising_updates(draw: Draw, step: int, data: Data) -> tuple[Tensor, Tensor, Tensor]:
    """n / 16 of them, at every `step`-th place. Each is a new maximum."""
    places = draw(data)[: data.n // 16] * step
    values = data.positions()[: len(places)].float()
    return values.new_zeros(BINS * step), places, values


def _scatter_maximum(target: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return up.scatter(target.clone(), places, values, op=up.maximum)


def _segments(draw: Draw, data: Data) -> tuple[Tensor, Tensor]:
    return data.addends(), draw(data)


def _order_in_segments(x: Tensor, offsets: Tensor, descending: bool = False) -> Tensor:
    order = x.argsort(stable=True, descending=descending)
    segments = torch.repeat_interleave(offsets.diff(), output_size=len(x))
    return order[segments[order].argsort(stable=True)]


def _top_of_segments(x: Tensor, offsets: Tensor) -> Tensor:
    places = offsets[:-1, None] + torch.arange(8, device=x.device)
    found = _order_in_segments(x, offsets, descending=True)[places.clamp(max=len(x) - 1)]
    return torch.where(places < offsets[1:, None], found, -1)


def _rows() -> Iterator[Row]:
    for title, keys in KEYS.items():
        yield _row(
            f"argsort, {title}", _alone(keys), up.argsort, partial(torch.argsort, stable=True)
        )
        unique = partial(torch.unique, return_counts=True)
        yield _row(f"unique, {title}", _alone(keys), up.unique_counts, unique)
    for title in "clusters of 4,096", "any number of bits", "all equal":
        for width in 100, 3000, 100_000:
            name, rows = f"argsort, rows of {width:,}, {title}", partial(_key_rows, title, width)
            yield _row(name, rows, up.argsort, partial(torch.argsort, stable=True))
        haystack = partial(_among_themselves, KEYS[title])
        yield _row(f"search, {title}", haystack, up.searchsorted, torch.searchsorted)
    for k, width in _TOPS:
        misleading = {"misleads the first sample": _misleading} if k > max(128, width / 256) else {}
        for title, scores in (SCORES | misleading).items():
            name = f"topk {k} of {width:,}, {title}"
            yield top_of_rows(name, partial(_score_rows, scores, width, k), k, LEAST_RATIO)
    for title, places in PLACES.items():
        count = partial(torch.bincount, minlength=BINS)
        yield _row(f"bincount, {title}", _alone(places), partial(up.bincount, length=BINS), count)
        # PyTorch adds floats by atomics, whose sums vary from run to run, so those set no limit.
        for dtype, target in ("int32", LEAST_RATIO), ("float32", None):
            name, updates = f"scatter {dtype}, {title}", partial(_updates, places, dtype)
            yield _row(name, updates, _scatter_add, lambda t, i, x: t.index_add(0, i, x), target)
        for kind, step in ("dense", 1), ("sparse", 16):
            yield _row(
                f"scatter maximum, {kind}, {title}",
                partial(_rising_updates, places, step),
                _scatter_maximum,
                lambda t, i, x: t.scatter_reduce(0, i, x, "amax"),
            )
    for title, bins, draw in (
        ("one bin", 80, lambda data: data.positions() * 0),
        ("one bank", 4096, lambda data: data.below(7) * 32),
    ):
        yield _row(
            f"histogram, {title}",
            lambda data, draw=draw: (draw(data) + 0.5,),
            lambda x, bins=bins: up.histogram(x, bins, range=(0, bins))[0],
            lambda x, bins=bins: torch.histc(x, bins, 0, bins).long(),
        )
    for title, offsets in OFFSETS.items():
        for work, ours, theirs in (
            ("argsort", lambda x, cuts: up.argsort(x, offsets=cuts), _order_in_segments),
            ("topk 8", lambda x, cuts: up.topk(x, 8, offsets=cuts).indices, _top_of_segments),
            (
                "sum",
                lambda x, cuts: up.reduce(x, offsets=cuts),
                lambda x, cuts: torch.segment_reduce(x, "sum", offsets=cuts, unsafe=True),
            ),
        ):
            yield _row(f"segments, {work}, {title}", partial(_segments, offsets), ours, theirs)
    for k, share in (16, 16), (4096, 16), (4096, 1):
        # One block has the long segment, and PyTorch only that.
        yield _row(
            f"topk {k} of a segment of n / {share}, beside 1,099 of one item",
            partial(_one_long_segment, share),
            lambda x, cuts, k=k: up.topk(x, min(k, len(x) - 1099), offsets=cuts).values[-1],
            lambda x, _, k=k: x[1099:].topk(min(k, len(x) - 1099)).values,
        )


def _one_long_segment(share: int, data: Data) -> tuple[Tensor, Tensor]:
    x = data.unit().float()[: 1099 + data.n // share]
    return x, torch.cat([data.positions()[:1100], data.positions()[:1] + len(x)])


def _score_rows(scores: Callable[..., Tensor], width: int, k: int, data: Data) -> Tensor:
    return in_rows(scores(data, width, k), width)


ROWS = tuple(_rows())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.awkward", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--size", type=int, default=SIZE, metavar="N")
    options = parser.parse_args(arguments)
    machine, has_failed = open_for_wall_time("cuda", on_tensors=True), False
    print(f"{report.hardware(machine.describe())}. Device time, n = {options.size:,}.")
    print("| Input | Upsweep | PyTorch | Ratio |\n|---|--:|--:|--:|")
    for row in ROWS:
        if not any(fnmatch(row.name, pattern) for pattern in options.patterns):
            continue
        result = measure(machine, row, options.size, None)
        ours, theirs = result.seconds.get(OURS), result.seconds.get("torch")
        faults = [f"{name}: {error}" for name, error in result.errors.items()]
        ratio = theirs / ours if ours and theirs else None
        if ratio and row.target and ratio < row.target:
            faults.append("too slow")
        has_failed |= bool(faults)
        title = row.title + "".join(f" ({fault})" for fault in faults)
        cells = title, report.duration(ours), report.duration(theirs), report.times(ratio)
        print("|", " | ".join(cells), "|", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
