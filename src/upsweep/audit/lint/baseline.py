"""The list of uses that a project accepts for now. It holds no line numbers."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from upsweep.audit.errors import InputError, cause
from upsweep.audit.files import read_regular, replacing
from upsweep.audit.lint.tokens import decode
from upsweep.audit.lint.uses import Use

VERSION = 1


class Entry(NamedTuple):
    file: str
    """Relative to the baseline, so that it holds in any checkout and from any folder."""
    name: str
    function: str
    arguments: str


class _Found(NamedTuple):
    entry: Entry
    path: Path
    use: Use


_LIKENESSES: list[Callable[[Entry], Hashable]] = [
    lambda entry: (entry.file, entry.name, entry.arguments),
    lambda entry: (entry.name, entry.function, entry.arguments),
    lambda entry: (entry.file, entry.name, entry.function),
    lambda entry: (entry.name, entry.arguments),
]


def read(baseline: Path) -> list[Entry]:
    try:
        document = json.loads(decode(read_regular(baseline)))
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


def entries_for(baseline: Path, uses: Mapping[Path, list[Use]]) -> list[Entry]:
    return [_entry(baseline, path, use) for path in uses for use in uses[path]]


def write(baseline: Path, entries: Iterable[Entry]) -> None:
    if baseline.exists() and (not baseline.is_file() or baseline.stat().st_size):
        try:
            read(baseline)
        except InputError as error:
            raise InputError(f"{error}. It was not overwritten") from error
    # One use a line, so that the baseline's diff is the list of what was added or migrated.
    lines = ",".join(f"\n    {json.dumps(entry._asdict())}" for entry in sorted(entries))
    with replacing(baseline.resolve()) as file:
        file.write(f'{{\n  "version": {VERSION},\n  "uses": [{lines}\n  ]\n}}\n'.encode())


def compare(
    baseline: Path, accepted: list[Entry], uses: Mapping[Path, list[Use]]
) -> tuple[dict[Path, list[Use]], list[Entry]]:
    """The uses that no entry excuses, and the entries that excuse no use.

    Each entry excuses one use: itself, else the same call moved, else the same call edited.
    """
    linted = {_relative(baseline, path) for path in uses}
    # A call cannot have left a file that still exists and was not looked at.
    accepted = [
        entry
        for entry in accepted
        if entry.file in linted or not os.path.lexists(baseline.parent / entry.file)
    ]
    found = [_Found(_entry(baseline, path, use), path, use) for path in uses for use in uses[path]]
    accepted, pending = _pair(accepted, [each for each in found if not each.use.waiver])
    # The entry of a waived use is needless, and must not pass for that of a similar use.
    spare, _ = _pair(accepted, [each for each in found if each.use.waiver])
    needless = Counter(accepted) - Counter(spare)
    for likeness in _LIKENESSES:
        spare, pending = _pair(spare, pending, likeness)
    new: dict[Path, list[Use]] = {path: [] for path in uses}
    for each in pending:
        new[each.path].append(each.use)
    return new, sorted([*needless.elements(), *spare])


def _pair(
    entries: list[Entry], uses: list[_Found], likeness: Callable[[Entry], Hashable] = tuple
) -> tuple[list[Entry], list[_Found]]:
    """What is left of each after pairing off those that are alike, by default in all fields."""
    unused: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in entries:
        unused[likeness(entry)].append(entry)
    unmatched = []
    for found in uses:
        if alike := unused[likeness(found.entry)]:
            alike.pop()
        else:
            unmatched.append(found)
    return [entry for alike in unused.values() for entry in alike], unmatched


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
