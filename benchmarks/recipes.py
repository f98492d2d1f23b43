"""The manual's recipes beside Polars: `python -m benchmarks.recipes [--size N] [PATTERN...]`.

The code that runs is read from the page. Polars' time is that of its faster engine.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import upsweep as up
from benchmarks.harness import report
from benchmarks.harness.loops import Side, compare, time_in_turns
from benchmarks.harness.machines import Cpu
from benchmarks.harness.results import OURS
from benchmarks.rows import Data

PAGE = Path(__file__).parent.parent / "docs" / "recipes.md"
ENGINES = ("in-memory", "streaming")
QUARTILES = np.array([0.25, 0.5, 0.75])
TOP = 3
X = pl.col("x")


@cache
def from_the_page() -> dict[str, Any]:
    names = {"np": np, "up": up}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(block, names)
    return names


class Keys(NamedTuple):
    """A kind of keys: draws from `count(n)` ids, which may be spread over all of int64."""

    title: str
    count: Callable[[int], int]
    are_spread: bool = False

    def draw(self, n: int, size: int | None = None, stream: int = 0) -> Any:
        data = Data(np, "cpu", size or n, 0, None)
        ids = data.below(62, stream) % self.count(n)
        return data.words(ids) if self.are_spread else ids

    def table(self, n: int) -> tuple[Any, ...]:
        return self.draw(n), Data(np, "cpu", n, 0, None).unit(stream=1)

    def distinct(self, n: int) -> Any:
        keys = np.unique(self.draw(n, self.count(n), stream=2))
        return np.random.default_rng(0).permutation(keys)


KEYS = (
    Keys("100 ids", lambda n: 100),
    Keys("10^4 ids", lambda n: 10**4),
    Keys("10^4 hashes", lambda n: 10**4, True),
    Keys("n / 8 ids", lambda n: n // 8),
    Keys("n / 8 hashes", lambda n: n // 8, True),
)


class Recipe(NamedTuple):
    name: str
    inputs: Callable[[Keys, int], tuple[Any, ...]]
    query: Callable[..., pl.LazyFrame]
    columns: Callable[..., Sequence[Any]] = lambda *arrays: arrays
    """Makes our results comparable with those of `their_columns`. Neither is timed."""
    their_columns: Callable[[pl.DataFrame], Any] = lambda frame: frame

    @property
    def ours(self) -> Callable[..., Any]:
        return from_the_page().get(self.name) or getattr(up, self.name)


def _by_key(keys: Any, x: Any, *aggregates: pl.Expr) -> pl.LazyFrame:
    named = (each.alias(str(number)) for number, each in enumerate(aggregates))
    return pl.LazyFrame({"key": keys, "x": x}).group_by("key").agg(*named).sort("key")


def _numbered(keys: Any, name: str) -> pl.LazyFrame:
    return pl.LazyFrame({"key": keys}).with_row_index(name)


def _times(keys: Keys, n: int) -> tuple[Any, ...]:
    """As many quotes as there would be keys."""
    sizes = enumerate((n, keys.count(n)))
    return tuple(np.sort(Data(np, "cpu", size, 0, None).below(40, i)) for i, size in sizes)


RECIPES = (
    Recipe(
        "aggregates",
        Keys.table,
        lambda keys, x: _by_key(keys, x, pl.len(), X.mean(), X.min(), X.max()),
    ),
    Recipe(
        "running_sums",
        Keys.table,
        lambda keys, x: pl.LazyFrame({"key": keys, "x": x}).select(X.cum_sum().over("key")),
    ),
    Recipe(
        "top_n",
        lambda keys, n: (*keys.table(n), TOP),
        lambda keys, x, n: _by_key(keys, x, X.top_k(n)),
        lambda keys, values, is_real: (keys.repeat(is_real.sum(1)), values[is_real]),
        lambda frame: frame.explode("0").sort("key", "0", descending=[False, True]),
    ),
    Recipe(
        "quantiles",
        lambda keys, n: (*keys.table(n), QUARTILES),
        lambda keys, x, q: _by_key(keys, x, *(X.quantile(each, "lower") for each in q)),
        lambda keys, values: (keys, *values.T),
    ),
    Recipe(
        "ranks",
        lambda keys, n: (keys.draw(n),),
        lambda x: pl.LazyFrame({"x": x}).select(X.rank("min")),
    ),
    Recipe(
        "index_of",
        lambda keys, n: (keys.distinct(n), keys.draw(n)),
        lambda right, left: (
            pl.LazyFrame({"key": left})
            .join(_numbered(right, "row"), "key", "left", maintain_order="left")
            .select("row")
        ),
        their_columns=lambda frame: frame.cast(pl.Int64).fill_null(-1),
    ),
    Recipe(
        "inner_join",
        lambda keys, n: (keys.draw(n), keys.draw(n, keys.count(n), stream=2)),
        lambda left, right: _numbered(left, "a").join(_numbered(right, "b"), "key").drop("key"),
        their_columns=lambda frame: frame.sort("a", "b"),
    ),
    Recipe(
        "asof_join",
        _times,
        lambda times, quotes: (
            pl.LazyFrame({"key": times}).join_asof(_numbered(quotes, "row"), on="key").select("row")
        ),
        their_columns=lambda frame: frame.cast(pl.Int64).fill_null(-1),
    ),
)


def check(recipe: Recipe, result: Any, frame: pl.DataFrame) -> None:
    """Raises unless our result, as NumPy arrays, agrees with Polars'."""
    found = recipe.columns(*(result if isinstance(result, tuple) else [result]))
    expected = [column.to_numpy() for column in recipe.their_columns(frame)]
    compare(found, expected, rounds=True, same_types=False)
    for array, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, right, rtol=1e-9)


def measure(machine: Cpu, recipe: Recipe, inputs: Sequence[Any]) -> tuple[float, float]:
    """Our seconds and Polars'."""
    ours, query = partial(recipe.ours, *inputs), recipe.query(*inputs)
    sides = {engine: Side([partial(query.collect, engine=engine)]) for engine in ENGINES}
    for side in sides.values():
        check(recipe, ours(), side.calls[0]())
    timings = time_in_turns(machine, {OURS: Side([ours]), **sides})
    return timings[OURS].wall, min(timings[engine].wall for engine in ENGINES)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--size", type=int, default=10**6, metavar="N")
    options = parser.parse_args(arguments)
    machine, n = Cpu(["polars"]), options.size
    print(f"{report.hardware(machine.describe())}. Polars {pl.__version__}, n = {n:,}.\n")
    print("| Recipe |", " | ".join(keys.title for keys in KEYS), "|\n|---|" + "--:|" * len(KEYS))
    for recipe in RECIPES:
        if any(fnmatch(recipe.name, pattern) for pattern in options.patterns):
            times = (measure(machine, recipe, recipe.inputs(keys, n)) for keys in KEYS)
            cells = (f"{report.times(b / a)} ({report.duration(a)})" for a, b in times)
            print(f"| `{recipe.name}` |", " | ".join(cells), "|", flush=True)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
