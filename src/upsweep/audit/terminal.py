"""Writes to a terminal. Names come from untrusted files, so none may act as an escape."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import typer

from upsweep.audit.errors import Skipped

Item = TypeVar("Item")
WIDTH = 100


def plain(text: str) -> str:
    r"""The text with every control or invisible character spelled out, like `\x1b`."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(line: str = "", *, colour: str | None = None, err: bool = False) -> None:
    typer.secho(plain(line), fg=colour, bold=True if colour else None, err=err)


def paragraph(text: str, indent: str = "") -> None:
    wrapper = textwrap.TextWrapper(
        WIDTH, indent, indent, break_long_words=False, break_on_hyphens=False
    )
    for line in wrapper.wrap(plain(text)):
        say(line)


def name_skipped(skipped: Iterable[Skipped]) -> None:
    for each in skipped:
        verb = "cannot read" if each.unreadable else "skipped"
        say(f"{verb} {each.path}: {each.reason}", err=True)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def progress(items: Sequence[Item], title: str, sizes: Sequence[int]) -> Iterator[Item]:
    """The items, with a bar weighted by `sizes` if standard error is a terminal."""
    if not (items and sys.stderr.isatty()):
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=sum(sizes))
        for item, size in zip(items, sizes, strict=True):
            yield item
            bar.advance(task, size)
