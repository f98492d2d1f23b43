"""The share of the CPUs that a container allows."""

import math
from collections.abc import Iterator
from pathlib import Path


def own_quota() -> int | None:
    return cpu_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))


def cpu_quota(membership: Path, mount: Path) -> int | None:
    """The tightest quota on a process's control groups and their parents, in whole CPUs."""
    quotas = []
    for files in _quota_files(membership, mount):
        try:
            allowed, period = map(int, " ".join(file.read_text() for file in files).split())
        except (OSError, ValueError):  # ValueError: "max"
            continue
        if allowed > 0:
            quotas.append(math.ceil(allowed / period))
    return min(quotas, default=None)


def _quota_files(membership: Path, mount: Path) -> Iterator[list[Path]]:
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:  # version 2
                yield [mount / level / "cpu.max"]
            elif "cpu" in controllers.split(","):
                directory = mount / controllers / level
                yield [directory / "cpu.cfs_quota_us", directory / "cpu.cfs_period_us"]
