"""The `upsweep cache` command."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from upsweep.backends.cache import ENTRY, PARTIAL, NoCacheRoot, cache_root

_BACKENDS = {"cpu": "CPU", "cuda": "GPU"}


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the compiled kernels.")] = False,
) -> None:
    """Show where compiled kernels are kept and how much room they take."""
    try:
        root = cache_root()
    except NoCacheRoot as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(root)
    try:
        for name, label in _BACKENDS.items():
            entries = dict(_entries(root / name))
            for path in entries if clear else ():
                path.unlink(missing_ok=True)
            count = sum(path.suffix == ENTRY for path in entries)
            kernels = f"{count} kernel{'s' * (count != 1)}, {sum(entries.values()) / 2**20:.1f} MiB"
            typer.echo(f"{label}: {kernels}{', deleted' * clear}")
    except OSError as error:
        typer.echo(f"error: {error.filename}: {error.strerror}", err=True)
        raise typer.Exit(2) from None


def _entries(directory: Path) -> Iterator[tuple[Path, int]]:
    """Only our own files and their sizes, as `UPSWEEP_CACHE_DIR` may hold others."""
    for path in directory.iterdir() if directory.is_dir() else ():
        if path.suffix in (ENTRY, PARTIAL) and path.is_file():
            with contextlib.suppress(FileNotFoundError):  # evicted meanwhile
                yield path, path.stat().st_size
