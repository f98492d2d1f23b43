"""The list of uses that a project accepts for now. It holds no line numbers."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

from upsweep.audit.errors import InputError, cause
from upsweep.audit.files import open_regular, replacing
from upsweep.audit.lint.tokens import decode
from upsweep.audit.lint.uses import Use

VERSION = 1


class Entry(NamedTuple):
    file: str
    """Relative to the baseline, so that it holds in any checkout and from any folder."""
    name: str
    function: str
    arguments: str


def read(baseline: Path) -> list[Entry]:
    try:
        with open_regular(baseline) as file:
            document = json.loads(decode(file.read()))
    except OSError as error:
        raise InputError(f"cannot read the baseline {baseline}: {cause(error)}") from error
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{baseline} is not a lint baseline: {error}") from error
    match document:
        case {"version": version} if version != VERSION:
            raise InputError(f"{baseline} has version {version!r}; this upsweep reads {VERSION}")
        case {"version": _, "uses": list(uses)}:
            for number, use in enumerate(uses, 1):
                if not _is_entry(use):
                    raise InputError(
                        f"{baseline} is not a lint baseline: use {number} should hold exactly the"
                        f" strings {', '.join(Entry._fields)}"
                    )
            return [Entry(**use) for use in uses]
    raise InputError(f"{baseline} is not a lint baseline: it lacks a version or a list of uses")


def write(baseline: Path, uses: Mapping[Path, list[Use]]) -> None:
    if baseline.exists() and (not baseline.is_file() or baseline.stat().st_size):
        try:
            read(baseline)
        except InputError as error:
            raise InputError(f"{error}. It was not overwritten") from error
    entries = sorted(_entry(baseline, path, use) for path in uses for use in uses[path])
    # One use a line, so that the baseline's diff is the list of what was added or migrated.
    lines = ",".join(f"\n    {json.dumps(entry._asdict())}" for entry in entries)
    with replacing(baseline.resolve()) as file:
        file.write(f'{{\n  "version": {VERSION},\n  "uses": [{lines}\n  ]\n}}\n'.encode())


def new_uses(
    baseline: Path, accepted: list[Entry], uses: Mapping[Path, list[Use]]
) -> dict[Path, list[Use]]:
    """Each entry excuses one use: itself, else the same call moved, else the same call edited."""
    linted = {_relative(baseline, path) for path in uses}
    # A call cannot have left a file that still exists and was not looked at.
    accepted = [
        entry
        for entry in accepted
        if entry.file in linted or not os.path.lexists(baseline.parent / entry.file)
    ]
    pending = [(_entry(baseline, path, use), path, use) for path in uses for use in uses[path]]
    likenesses: list[Callable[[Entry], Hashable]] = [
        lambda entry: entry,
        lambda entry: (entry.file, entry.name, entry.arguments),
        lambda entry: (entry.name, entry.function, entry.arguments),
        lambda entry: (entry.file, entry.name, entry.function),
        lambda entry: (entry.name, entry.arguments),
    ]
    for likeness in likenesses:
        unused: dict[Hashable, list[Entry]] = defaultdict(list)
        for entry in accepted:
            unused[likeness(entry)].append(entry)
        unmatched = []
        for found in pending:
            if alike := unused[likeness(found[0])]:
                alike.pop()
            else:
                unmatched.append(found)
        accepted, pending = [entry for alike in unused.values() for entry in alike], unmatched
    new: dict[Path, list[Use]] = {path: [] for path in uses}
    for _, path, use in pending:
        new[path].append(use)
    return new


def _is_entry(use: object) -> bool:
    return (
        isinstance(use, dict)
        and use.keys() == set(Entry._fields)
        and all(isinstance(value, str) for value in use.values())
    )


def _entry(baseline: Path, path: Path, use: Use) -> Entry:
    return Entry(_relative(baseline, path), use.name, use.function, use.arguments)


def _relative(baseline: Path, path: Path) -> str:
    return Path(os.path.relpath(path.resolve(), baseline.parent.resolve())).as_posix()
