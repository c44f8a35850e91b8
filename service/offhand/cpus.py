"""How many CPUs this process may keep busy."""

import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the cgroup quota, rounded down: a thread too many gets throttled."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([allowed, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """Of this process's cgroup and of every one above it, in cgroup v2 and v1."""
    for line in _read(root / "proc/self/cgroup"):
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / ancestor
            limit = " ".join(
                line for file in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for line in _read(folder / file)
            )
            quota, _, period = limit.partition(" ")
            if quota.isdigit():
                yield int(quota) / int(period)


def _read(path: Path) -> list[str]:
    return path.read_text().splitlines() if os.access(path, os.R_OK) else []
