"""What a run found, as it is kept in JSON."""

import argparse
import gzip
import json
import re
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

OURS = "upsweep"
COMMIT_DIGITS = 7


@dataclass
class Result:
    name: str
    title: str
    kind: str
    """One of "usual", "sweep" (another size or distribution), "call", "start", "wall" or "job"."""
    n: int
    distribution: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    copy_share: float | None = None
    least_copy_share: float | None = None
    peak_mib: dict[str, float] = field(default_factory=dict)
    peak_limit_mib: float | None = None
    rival: str | None = None
    target: float | None = None
    allowance: float | None = None
    """Seconds we may take beyond the peer's, or in all where the row has no peers."""
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What else is known of each side, such as its launches or its routed calls."""

    @property
    def best_peer(self) -> str | None:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__, default=None)

    def ratio(self, peer: str | None) -> float | None:
        if peer in self.seconds and OURS in self.seconds:
            return self.seconds[peer] / self.seconds[OURS]
        return None

    @property
    def met(self) -> bool | None:
        """None where there is no target, or its peer was not measured."""
        if OURS not in self.seconds:
            return None
        if self.peak_limit_mib is not None and self.peak_mib.get(OURS, 0) > self.peak_limit_mib:
            return False
        if self.least_copy_share is not None:
            return self.copy_share >= self.least_copy_share if self.copy_share else None
        theirs = 0 if self.kind == "start" else self.seconds.get(self.rival or self.best_peer)
        if theirs is None:
            return None
        if self.allowance is not None:
            return self.seconds[OURS] <= theirs + self.allowance
        return None if self.target is None else theirs / self.seconds[OURS] >= self.target


@dataclass
class Run:
    device: str
    date: str
    machine: dict[str, Any]
    results: list[Result] = field(default_factory=list)
    commit: str | None = None
    is_sweep: bool = False
    is_whole: bool = False
    """Every row was asked for and, unless it is a sweep, at its usual size and distribution."""
    is_finished: bool = False

    def save(self, path: Path) -> None:
        """One result a line, so that a new run makes a readable diff."""
        head = asdict(self)
        lines = ",\n".join(json.dumps(each) for each in head.pop("results"))
        path.parent.mkdir(parents=True, exist_ok=True)
        content = f'{json.dumps(head)[:-1]}, "results": [\n{lines}\n]}}\n'.encode()
        path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)

    @classmethod
    def load(cls, path: Path) -> Self:
        content = path.read_bytes()
        fields = json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)
        return cls(**{**fields, "results": [Result(**each) for each in fields["results"]]})


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="write every figure here; FILE may end in .gz")
    add("--commit", type=_commit, default=_head(), help="of the code measured (default: HEAD)")


def _commit(text: str) -> str:
    if not re.fullmatch(f"[0-9a-f]{{{COMMIT_DIGITS},}}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a hash of {COMMIT_DIGITS}+ digits")
    return text[:COMMIT_DIGITS]


def _head() -> str | None:
    with suppress(FileNotFoundError, subprocess.CalledProcessError):
        command, here = ["git", "rev-parse", "HEAD"], Path(__file__).parent
        return subprocess.check_output(command, cwd=here, text=True, stderr=subprocess.PIPE).strip()
    return None
