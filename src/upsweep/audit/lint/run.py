"""Lints files and folders, and presents the result."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import open_regular, walk
from upsweep.audit.lint import baseline
from upsweep.audit.lint.tokens import decode
from upsweep.audit.lint.uses import Use, find_uses
from upsweep.audit.terminal import count, progress, say

# The same pattern as in .pre-commit-hooks.yaml.
SOURCE_NAME = re.compile(r"(?i)\.(cu|cuh|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|h\+\+|inl|inc|ipp|tpp|tcc)$")
MENTION = re.compile(r"thrust\b|cub\b|THRUST_NS_QUALIFIER")


@dataclass
class Result:
    uses: dict[Path, list[Use]] = field(default_factory=dict)
    """For every file read, the uses that fail."""
    accepted: int = 0
    written: Path | None = None
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def status(self) -> int:
        return 2 if any(each.unreadable for each in self.skipped) else int(self.total > 0)

    @property
    def total(self) -> int:
        return sum(map(len, self.uses.values()))


def lint(paths: Sequence[Path], read_from: Path | None, write_to: Path | None) -> Result:
    accepted = baseline.read(read_from) if read_from else []
    result = Result()
    files: dict[str, Path] = {}
    for path in paths:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on what it may not read)
        for file in (
            walk(path, SOURCE_NAME.search, result.skipped, hidden=False) if is_folder else [path]
        ):
            files.setdefault(os.path.realpath(file), file)
    for file in progress(list(files.values()), "Linting", [1] * len(files)):
        try:
            with open_regular(file) as stream:
                source = decode(stream.read())
        except (InputError, OSError) as error:
            result.skipped.append(Skipped(str(file), cause(error)))
            continue
        # Most files of most projects mention neither, and need no parsing.
        result.uses[file] = find_uses(source) if MENTION.search(source) else []

    found = result.total
    if read_from:
        result.uses = baseline.new_uses(read_from, accepted, result.uses)
    elif write_to and result.status == 2:
        result.skipped.append(Skipped(str(write_to), "not written, as it would be partial", False))
    elif write_to:
        baseline.write(write_to, result.uses)
        result.uses, result.written = {file: [] for file in result.uses}, write_to
    result.accepted = found - result.total
    return result


def print_text(result: Result) -> None:
    for file, uses in result.uses.items():
        for use in uses:
            say(f"{file}:{use.line}:{use.column}: {use.kind}: {use.name}: use {use.replacement}")
    files = count(len(result.uses), "file")
    if result.written:
        say(f"Wrote {count(result.accepted, 'use')} in {files} to {result.written}.")
    elif result.accepted:
        say(f"{count(result.total, 'new use')} in {files}; {result.accepted} in the baseline.")
    else:
        say(f"{count(result.total, 'use')} in {files}.")


def as_json(result: Result) -> dict[str, Any]:
    return {
        "files": len(result.uses),
        "findings": [
            {
                "file": str(file),
                "line": use.line,
                "column": use.column,
                "kind": use.kind,
                "name": use.name,
                "function": use.function,
                "replacement": use.replacement,
            }
            for file, uses in result.uses.items()
            for use in uses
        ],
        "in_baseline": result.accepted,
        "skipped": [vars(each) for each in result.skipped],
    }
