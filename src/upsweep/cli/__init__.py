"""The `upsweep` command."""

from typing import Annotated

import typer

from upsweep import __version__
from upsweep.audit.commands import audit, isolate, lint
from upsweep.cli.cache import cache
from upsweep.cli.info import info

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (audit, isolate, lint, info, cache):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"upsweep {__version__}")
        raise typer.Exit


@app.callback()
def upsweep(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Parallel primitives for Python arrays, and an auditor for libraries that link CUB."""


def main() -> None:
    app(prog_name="upsweep")
