"""Patterns in the syntax of `.gitignore`, each matched against one file or folder."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from pathspec import GitIgnoreSpec

from upsweep.audit.errors import InputError

# pathspec lets a pattern match all that lies below a match, which git does not: `!*/` brings back
# folders and not their files. So each pattern and path gets a last part that no real path has.
_FOLDER, _FILE, _EITHER = "\0d", "\0f", "\0?"


class Patterns:
    def __init__(self, spec: GitIgnoreSpec) -> None:
        self._spec = spec

    @classmethod
    def from_gitignore(cls, text: str) -> "Patterns":
        spec = GitIgnoreSpec([])
        for line in text.split("\n"):
            with suppress(InputError):  # git passes over a malformed line too
                spec += _compile(line)
        return cls(spec)

    @classmethod
    def from_options(cls, patterns: Iterable[str]) -> "Patterns":
        # A shell completes a folder's name to `./name/`.
        anchored = (re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns)
        return cls(sum(map(_compile, anchored), GitIgnoreSpec([])))

    def verdict(self, path: PurePath, is_folder: bool) -> bool | None:
        """True if the last pattern that matches leaves the path out, None if none matches."""
        return self._spec.check_file(f"{path}/{_FOLDER if is_folder else _FILE}").include


def _compile(line: str) -> GitIgnoreSpec:
    sign = "!" if line.startswith("!") else ""
    pattern = re.sub(r"(?<!\\) +$", "", line.removeprefix(sign))
    body = pattern.removesuffix("/")
    if not body or line.startswith("#"):
        return GitIgnoreSpec([])
    if "/" not in body:
        body = f"**/{body}"
    if body.endswith("/**"):  # all that is inside the folder, but not the folder
        body += "/*"
    try:
        ending = _FOLDER if pattern.endswith("/") else _EITHER
        return GitIgnoreSpec.from_lines([f"{sign}{body}/{ending}"])
    except (ValueError, re.error) as error:
        raise InputError(f"{line} is not a pattern in the syntax of .gitignore") from error
