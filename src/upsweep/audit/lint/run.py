"""Lints files and folders, and compares what it finds with a baseline."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import absolute, is_folder, read_regular
from upsweep.audit.lint import baseline
from upsweep.audit.lint.baseline import Entry
from upsweep.audit.lint.selection import Selection, project_of
from upsweep.audit.lint.tokens import decode
from upsweep.audit.lint.uses import Use, Waiver, scan
from upsweep.audit.terminal import progress

MENTION = re.compile(r"thrust\b|cub\b|THRUST_NS_QUALIFIER")
NO_REASON = "`upsweep: ignore` needs a reason after it"

Uses = dict[Path, list[Use]]


@dataclass
class Result:
    uses: Uses = field(default_factory=dict)
    """For every file read, the uses that fail."""
    accepted: int = 0
    suppressed: int = 0
    written: Path | None = None
    baseline: Path | None = None
    stale: list[Entry] = field(default_factory=list)
    pruned: bool = False
    prune_command: str | None = None
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def status(self) -> int:
        return 2 if any(each.unreadable for each in self.skipped) else int(self.total > 0)

    @property
    def total(self) -> int:
        return sum(map(len, self.uses.values()))


def lint(paths: Sequence[Path], selection: Selection) -> Result:
    return _lint(paths, selection)[0]


def record(paths: Sequence[Path], selection: Selection, file: Path) -> Result:
    result = lint(paths, selection)
    if result.status == 2:
        result.skipped.append(Skipped(str(file), "not written, as it would be partial", False))
    else:
        baseline.write(file, baseline.entries_for(file, result.uses))
        result.accepted, result.written = result.total, file
        result.uses = {path: [] for path in result.uses}
    return result


def check(paths: Sequence[Path], selection: Selection, file: Path, *, prune: bool) -> Result:
    entries = baseline.read(file)
    result, found = _lint(paths, selection)
    total = result.total
    result.uses, unused = baseline.compare(file, entries, found)
    result.baseline, result.accepted = file, total - result.total
    # A use may have moved to a file that could not be read.
    if result.status == 2 or not unused:
        return result

    linted = {path.resolve() for path in found}
    if all(map(is_folder, paths)):
        covered = linted | {path.resolve() for path in paths}
        for entry in unused:
            place = absolute(file.parent.resolve() / entry.file)
            if not covered.isdisjoint([place, *place.parents]):
                result.stale.append(entry)
    else:
        # A hook names only the files that changed, and a use may have moved to any other.
        project = selection.files([project_of(file.parent)], [])
        rest = _read([path for path in project if path.resolve() not in linted], [])
        _, nowhere = baseline.compare(file, entries, found | rest)
        result.stale = sorted((Counter(unused) & Counter(nowhere)).elements())

    if result.stale and prune:
        baseline.write(file, (Counter(entries) - Counter(result.stale)).elements())
        result.pruned = True
    elif result.stale:
        # A name that begins with a dash would be taken for an option.
        names = [f".{os.sep}{path}" if str(path).startswith("-") else str(path) for path in paths]
        options = [*selection.options, f"--baseline={file}", "--prune"]
        result.prune_command = shlex.join(["upsweep", "lint", *names, *options])
    return result


def _lint(paths: Sequence[Path], selection: Selection) -> tuple[Result, Uses]:
    """The result without a baseline, and every use, waived or not."""
    result = Result()
    found = _read(selection.files(paths, result.skipped), result.skipped)
    for path, uses in found.items():
        result.uses[path] = [use for use in uses if not use.waiver]
        result.suppressed += sum(use.waiver == Waiver.COMMENT for use in uses)
    return result, found


def _read(files: list[Path], skipped: list[Skipped]) -> Uses:
    found: Uses = {}
    for file in progress(files, "Linting", [1] * len(files)):
        try:
            source = decode(read_regular(file))
        except (InputError, OSError) as error:
            skipped.append(Skipped(str(file), cause(error)))
            continue
        # Most files of most projects mention neither, and need no parsing.
        found[file], suppressions = scan(source) if MENTION.search(source) else ([], [])
        skipped += (
            Skipped(f"{file}:{each.line}", NO_REASON)
            for each in suppressions
            if not each.has_reason
        )
    return found
