"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")
# For each version: the files of the limit and the usage, and the prefix of the totals in the stats.
_MEMORY_FILES = (
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ("memory.max", "memory.current", ""),
)


def _words(path: Path) -> list[str]:
    """Empty where this system or this version has no such file."""
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def _groups(controller: str) -> Iterator[Path]:
    """The process's group and those above it. A container sees its own group at the top."""
    for line in _words(MEMBERSHIP):
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            top, group = MOUNT / controller if controllers else MOUNT, Path(name.lstrip("/"))
            yield from (top / folder for folder in (group, *group.parents))


def core_limits() -> Iterator[int]:
    """Each quota of CPU time, rounded up to whole cores."""
    for group in _groups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match version_1 or _words(group / "cpu.max"):
            case [quota, period] if quota.isdigit():
                yield math.ceil(int(quota) / int(period))


def memory_headrooms() -> Iterator[int]:
    """The bytes left under each limit. Cached files count as free, since the kernel drops them."""
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            match _words(group / limit_file) + _words(group / usage_file):
                case [limit, usage] if limit.isdigit():
                    words = _words(group / "memory.stat")
                    stats = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                    cached = stats.get(f"{prefix}active_file", 0)
                    cached += stats.get(f"{prefix}inactive_file", 0)
                    yield max(0, int(limit) - int(usage) + cached)
