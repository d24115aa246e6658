"""How much memory this process may still take."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from .errors import InputError

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# Versions 2 and 1 of Linux's control groups, by the controller's name, which is also its folder.
# Each has a file with the limit, one with the usage, and an entry in memory.stat with the part of
# the usage that can be freed.
_VERSIONS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _room_in_control_groups() -> Iterator[int]:
    """Yield the bytes left under the limit of the process's control group, and of each above it.

    Containers and SLURM set their limits there.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, group_path = line.split(":", 2)
        if controller not in _VERSIONS:
            continue
        limit_name, usage_name, cache_name = _VERSIONS[controller]
        for group in (PurePosixPath(group_path), *PurePosixPath(group_path).parents):
            folder = _GROUPS / controller / group.relative_to("/")
            try:
                limit, usage = (int((folder / n).read_text()) for n in (limit_name, usage_name))
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # not visible from here, or "max"
                continue
            yield limit - usage + int(counts.get(cache_name, 0))


def available_memory() -> int:
    """Return how many more bytes this process may take, within any container's or job's limit."""
    return max(min([psutil.virtual_memory().available, *_room_in_control_groups()]), 0)


def format_bytes(count: float) -> str:
    """Return a number of bytes as text for a message, such as "1.5 GB" or "250 MB"."""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def require_memory(needed: float, cure: str) -> None:
    """Refuse work whose `needed` bytes are not free, with the sentence `cure` as advice."""
    if needed > (free := available_memory()):
        raise InputError(
            f"This needs {format_bytes(needed)} of memory and {format_bytes(free)} are free. {cure}"
        )
