"""The `audit`, `isolate` and `lint` commands. Each imports its work only when it runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from upsweep.audit.errors import InputError, cause
from upsweep.audit.terminal import name_skipped, say

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATTERN", help="Leave alone the names that contain this text or glob. Repeatable."
    ),
]


def audit(
    paths: Annotated[
        list[Path] | None,
        # Left to Typer, one unreadable file would stop the others from being audited.
        typer.Argument(help="Shared libraries, programs, folders and wheels.", readable=False),
    ] = None,
    env: Annotated[bool, typer.Option("--env", help="Audit this Python's packages.")] = False,
    pid: Annotated[
        int | None, typer.Option(min=1, help="Audit a live process, and show who owns each symbol.")
    ] = None,
    callers: Annotated[
        bool, typer.Option("--callers", help="Name the exported functions that reach each static.")
    ] = False,
    global_scope: Annotated[
        bool, typer.Option("--global-scope", help="Assume loading with RTLD_GLOBAL.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Report what one package's libraries share too.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="List what is harmless too, and cut nothing short.")
    ] = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Find the C++ statics that shared libraries share by accident.

    Nothing is loaded or run. Exits with 1 on an error or warning, 2 on input it cannot read or a
    folder with no library.
    """
    if not paths and not env and pid is None:
        raise typer.BadParameter("name a library, folder or wheel, or pass --env or --pid")
    from upsweep.audit import report
    from upsweep.audit.survey import survey

    result = survey(
        paths or (),
        environment=env,
        pid=pid,
        callers=callers,
        global_scope=global_scope,
        strict=strict,
        ignore=ignore or (),
    )
    name_skipped(result.skipped)
    if as_json:
        typer.echo(json.dumps(report.as_json(result, everything=everything), indent=2))
    else:
        report.print_text(result, everything=everything)
    raise typer.Exit(result.status)


def isolate(
    original: Annotated[Path, typer.Argument(metavar="LIBRARY_OR_WHEEL", readable=False)],
    # Text, since a Path forgets a final slash.
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="COPY", help="The file to write.")
    ],
    against: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="Hide what collides with these libraries by accident. Repeatable."
        ),
    ] = None,
    hide: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Hide the names that contain this text or glob. Repeatable."
        ),
    ] = None,
    ignore: Ignore = None,
) -> None:
    """Copy a library or wheel with its hazardous statics hidden. The input is never changed."""
    from upsweep.audit import isolate as isolation

    with _stopping_on_bad_input():
        if output.endswith("/"):
            raise InputError(f"{output} is a folder: name the file to write")
        patches, skipped = isolation.isolate(
            original, Path(output), against=against or (), hide=hide or (), ignore=ignore or ()
        )
    name_skipped(skipped)
    if any(each.unreadable for each in skipped):
        raise typer.Exit(2)
    isolation.print_outcome(patches, Path(output))


def lint(
    paths: Annotated[
        list[Path], typer.Argument(help="C++ and CUDA files, and folders.", readable=False)
    ],
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail only on uses that FILE does not list.")
    ] = None,
    write_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record today's uses in FILE, and pass.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove the stale entries from the --baseline.")
    ] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Leave out what matches, as a .gitignore would. Repeatable."
        ),
    ] = None,
    no_gitignore: Annotated[
        bool, typer.Option("--no-gitignore", help="Read what .gitignore files leave out too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Find Thrust algorithm calls and unwrapped CUB in C++ and CUDA source.

    Exits with 1 on a finding, 2 on input it cannot read or a folder with no source.
    """
    if baseline and write_baseline:
        raise typer.BadParameter("pass --baseline or --write-baseline, not both")
    if prune and not baseline:
        raise typer.BadParameter("--prune needs the --baseline to prune")
    from upsweep.audit.lint import report, run
    from upsweep.audit.lint.selection import Selection

    with _stopping_on_bad_input():
        selection = Selection(exclude or (), gitignore=not no_gitignore)
        if baseline:
            result = run.check(paths, selection, baseline, prune=prune)
        elif write_baseline:
            result = run.record(paths, selection, write_baseline)
        else:
            result = run.lint(paths, selection)
    name_skipped(result.skipped)
    if as_json:
        typer.echo(json.dumps(report.as_json(result), indent=2))
    else:
        report.print_text(result)
    raise typer.Exit(result.status)


@contextmanager
def _stopping_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        say(f"error: {where}{cause(error)}", err=True)
        raise typer.Exit(2) from error
