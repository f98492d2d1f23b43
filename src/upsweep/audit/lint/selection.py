"""Chooses the files to lint."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import absolute, is_folder, read_regular, walk
from upsweep.audit.lint.patterns import Patterns
from upsweep.audit.lint.tokens import decode

# The same pattern as in .pre-commit-hooks.yaml and docs/lint.md.
SOURCE_NAME = re.compile(r"(?i)\.(cu|cuh|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|h\+\+|inl|inc|ipp|tpp|tcc)$")


class Selection:
    """Sources, less what `--exclude` and `.gitignore` files leave out."""

    def __init__(self, exclude: Sequence[str] = (), *, gitignore: bool = True) -> None:
        self.options = [f"--exclude={pattern}" for pattern in exclude]
        self.options += [] if gitignore else ["--no-gitignore"]
        self._exclude = Patterns.from_options(exclude)
        self._excluded_paths = {absolute(Path(pattern)) for pattern in exclude if "/" in pattern}
        self._gitignore = gitignore
        self._rules: dict[Path, Patterns] = {}

    def files(self, paths: Sequence[Path], skipped: list[Skipped]) -> list[Path]:
        """Each file once, however many paths lead to it."""
        files: dict[str, Path] = {}
        for path in paths:
            if is_folder(path):
                found = self._below(path, skipped)
            else:
                found = [] if self._is_excluded(absolute(path), False, path.parent) else [path]
            for file in found:
                files.setdefault(os.path.realpath(file), file)
        return list(files.values())

    def _below(self, root: Path, skipped: list[Skipped]) -> list[Path]:
        top, problems = project_of(root), len(skipped)
        causes: set[str] = set()

        def is_left_out(path: Path, folder: bool) -> bool:
            if folder and path.name.startswith("."):
                return True
            if self._is_excluded(absolute(path), folder, root):
                causes.add("--exclude")
            elif self._gitignore and self._is_ignored(absolute(path), folder, top, skipped):
                causes.add(".gitignore")
            else:
                return False
            return True

        found = list(walk(root, SOURCE_NAME.search, skipped, is_left_out))
        if not found and not any(each.unreadable for each in skipped[problems:]):
            but = f" but for any left out by {' and '.join(sorted(causes))}" if causes else ""
            skipped.append(Skipped(str(root), f"it holds no C++ or CUDA source{but}"))
        return found

    def _is_excluded(self, path: Path, folder: bool, root: Path) -> bool:
        if not self._excluded_paths.isdisjoint([path, *path.parents]):
            return True
        base = Path.cwd() if path.is_relative_to(Path.cwd()) else absolute(root)
        relative = path.relative_to(base)
        return self._exclude.verdict(relative, folder) or any(
            self._exclude.verdict(parent, True) for parent in relative.parents[:-1]
        )

    def _is_ignored(self, path: Path, folder: bool, top: Path, skipped: list[Skipped]) -> bool:
        """The nearest `.gitignore` that has a say decides."""
        for parent in path.parents:
            if parent not in self._rules:
                self._rules[parent] = _read_gitignore(parent / ".gitignore", skipped)
            verdict = self._rules[parent].verdict(path.relative_to(parent), folder)
            if verdict is not None:
                return verdict
            if parent == top or _is_checkout(parent):
                break
        return False


def project_of(folder: Path) -> Path:
    """The checkout that holds a folder. In an unpacked archive, the current folder stands in."""
    folder = absolute(folder)
    checkouts = filter(_is_checkout, [folder, *folder.parents])
    return next(checkouts, Path.cwd() if folder.is_relative_to(Path.cwd()) else folder)


def _is_checkout(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _read_gitignore(path: Path, skipped: list[Skipped]) -> Patterns:
    try:
        return Patterns.from_gitignore(decode(read_regular(path)))
    except FileNotFoundError:
        pass
    except (OSError, InputError) as error:
        skipped.append(Skipped(str(path), cause(error)))
    return Patterns.from_gitignore("")
