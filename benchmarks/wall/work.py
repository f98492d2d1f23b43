"""What a row is, and the arrays that rows share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from benchmarks.rows import Data, in_rows

INPUTS = 16
WIDTH = 96
ROWS_OF = f"rows of {WIDTH}"
VOCABULARY = 32_000
TABLE_ROWS = 10_000
BINS = 80


def lengths(n: int) -> list[int]:
    """From n / 4 to 7 n / 4, shuffled. They are `WIDTH` apart from n = 1,000, odd and even."""
    steps = (7 * turn % INPUTS for turn in range(INPUTS))
    return [n * (5 + 2 * step) // 20 + step for step in steps]


@dataclass(frozen=True)
class Work:
    title: str
    """The function's name, then whatever sets this row apart, after commas."""
    inputs: Callable[["Sample"], tuple[Any, ...]]
    """Called anew for each side, so an array that is written must be made here."""
    ours: Callable[..., Any]
    peers: Mapping[str, Callable[..., Any]]
    """Each takes its module, then the inputs as its own arrays. The first is the reference."""
    canonical: Callable[..., Any] | None = None
    """Where many results are right: given the inputs and then one, what all of them share."""
    rounds: bool = False
    """Its floats depend on the order of operations."""

    @property
    def function(self) -> str:
        return self.title.partition(",")[0]

    @property
    def needs_tensors(self) -> bool:
        return self.function.startswith("ut.")


def of(*names: str) -> Callable[["Sample"], tuple[Any, ...]]:
    return lambda sample: tuple(getattr(sample, name) for name in names)


@cache
def _table(xp: Any, device: str) -> Any:
    return Data(xp, device, TABLE_ROWS * WIDTH, 0, None).addends().reshape(-1, WIDTH)


class Sample(Data):
    """One of a cell's inputs. Each array has `n` items, unless it says otherwise."""

    def under(self, limit: int, stream: int = 0) -> Any:
        return self.below(62, stream) % max(limit, 1)

    def zeros(self, *shape: int) -> Any:
        return self.xp.zeros(shape, dtype=self.xp.float32, device=self.device)

    def _sorted(self, x: Any) -> Any:
        return x[self.xp.argsort(x)]

    @cached_property
    def normal(self) -> Any:
        """The low bits hold the position, so that a row has no ties to break in different ways."""
        xp = self.xp
        x = xp.sqrt(-2 * xp.log1p(-self.unit())) * xp.cos(2 * xp.pi * self.unit(stream=1))
        bits = self.narrow(x, "float32").view(xp.int32)
        return (bits & ~127 | self.payload() & 127).view(xp.float32)

    @cached_property
    def rows(self) -> Any:
        return in_rows(self.normal, WIDTH)

    @cached_property
    def logits(self) -> Any:
        """At least four rows, as long as a vocabulary where there are items enough."""
        return in_rows(self.normal, min(self.n // 4, VOCABULARY))

    @cached_property
    def ordered(self) -> Any:
        return self._sorted(self.normal)

    @cached_property
    def terms(self) -> Any:
        return self.addends()

    @cached_property
    def term_rows(self) -> Any:
        return in_rows(self.terms, WIDTH)

    @cached_property
    def flags(self) -> Any:
        return self.mask()

    @cached_property
    def places(self) -> Any:
        return self.under(self.n, stream=1)

    @cached_property
    def columns(self) -> Any:
        return in_rows(self.places % WIDTH, WIDTH)

    @cached_property
    def groups(self) -> int:
        return self.n // 8

    @cached_property
    def labels(self) -> Any:
        """Each of `groups` comes eight times on average."""
        return self.under(self.groups, stream=2)

    @cached_property
    def classes(self) -> Any:
        return self.under(100, stream=3)

    @cached_property
    def many_classes(self) -> Any:
        return self.under(min(self.n, 10**4), stream=3)

    @cached_property
    def most_classes(self) -> Any:
        return self.under(min(self.n, 10**6), stream=3)

    @cached_property
    def hashes(self) -> Any:
        """The labels, spread over all of int64."""
        return self.words(self.labels)

    @cached_property
    def rising(self) -> Any:
        return self._sorted(self.labels)

    @cached_property
    def readings(self) -> Any:
        """In the middles of `BINS` bins, where no library's rounding can move them."""
        return self.narrow(self.places % BINS, "float32") + 0.5

    @cached_property
    def counts(self) -> Any:
        """n / 4 counts, which add up to about n."""
        return self.places[: self.n // 4] % 9

    @property
    def table(self) -> Any:
        return _table(self.xp, self.device)

    @cached_property
    def tokens(self) -> Any:
        """A row of `table` for each of `rows`."""
        return self.words(self.places[: len(self.rows)]) % TABLE_ROWS

    def offsets(self, items: int) -> Any:
        """From 0 to `items`: segments of 1 to 15 items, but for the last."""
        starts = 8 * self.positions()[: max(items // 8, 1) + 1]
        starts[1:] += self.words(starts[1:]) & 7
        starts[-1] = items
        return starts
