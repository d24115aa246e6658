"""How much memory this process may still take."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from .errors import InputError

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the controller's name, which is also its folder,
# the files with the limit and the usage, and the part of the usage that can be freed.
_VERSIONS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _room_in_control_groups() -> Iterator[int]:
    """Containers and SLURM set their limits here, on the process's own group or one above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in _VERSIONS:
            continue
        limit_name, usage_name, cache_name = _VERSIONS[controller]
        for group in (PurePosixPath(own), *PurePosixPath(own).parents):
            folder = _GROUPS / controller / group.relative_to("/")
            try:
                limit, usage = (int((folder / n).read_text()) for n in (limit_name, usage_name))
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # not visible from here, or "max"
                continue
            yield limit - usage + int(counts.get(cache_name, 0))


def available_memory() -> int:
    return max(min([psutil.virtual_memory().available, *_room_in_control_groups()]), 0)


def in_bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def require_memory(needed: float, cure: str) -> None:
    if needed > (free := available_memory()):
        raise InputError(
            f"This needs {in_bytes(needed)} of memory and {in_bytes(free)} are free. {cure}"
        )
