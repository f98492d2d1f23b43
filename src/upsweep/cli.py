"""The `upsweep` command."""

import typer

from upsweep.audit.commands import audit, isolate, lint
from upsweep.cache_command import cache
from upsweep.info import info

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(audit)
app.command()(isolate)
app.command()(lint)
app.command()(info)
app.command()(cache)


@app.callback()
def upsweep() -> None:
    """Parallel primitives for Python arrays, and an auditor for libraries that link CUB."""


def main() -> None:
    app(prog_name="upsweep")
