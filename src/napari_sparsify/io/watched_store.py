"""A zarr store that notices when it is changed, moved or deleted while it is being read.

Zarr takes a missing chunk for one of zeros, so without it none of those would be an error.
"""

import itertools
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from zarr.storage import LocalStore

from ..core.errors import FileError

# The modification times of this many files are noted when a store is opened. More would be slow.
_MOST_STAMPS = 4096
# How far a file server's clock may be ahead of the newest modification time that was noted.
_CLOCK_SLACK_NS = 60 * 10**9


class WatchedStore(LocalStore):
    """A read-only local store that raises `FileError` when a key that has changed is read.

    A key is a file's path below `root`. `checksums` are the CRC-32 that some of its files must
    have, by their keys. `read_only` is taken only because zarr passes it, and is ignored.
    """

    def __init__(
        self,
        root: Path | str,
        *,
        read_only: bool = True,
        checksums: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(Path(root).absolute(), read_only=True)
        self.inode = self.root.stat().st_ino
        self.checksums = checksums or {}
        self.stamps = dict(itertools.islice(self._all_stamps(), _MOST_STAMPS))
        self.has_all_stamps = len(self.stamps) < _MOST_STAMPS
        # A file server stamps its files by its own clock, which may be ahead.
        now, newest = time.time_ns(), max(filter(None, self.stamps.values()), default=0)
        self.opened_at = newest + _CLOCK_SLACK_NS if newest > now else now

    def with_read_only(self, read_only: bool = True) -> Self:
        """Return this store itself. Zarr would make a copy, with new stamps and no checksums."""
        return self

    def _stamp(self, key: str) -> int | None:
        """Return the modification time of a key's file in ns, or None if there is no such file."""
        path = self.root / key
        return path.stat().st_mtime_ns if path.is_file() else None

    def _all_stamps(self) -> Iterator[tuple[str, int | None]]:
        for folder, _, names in os.walk(self.root, followlinks=True):
            keys = (Path(folder, name).relative_to(self.root).as_posix() for name in names)
            yield from ((key, self._stamp(key)) for key in keys)

    def _has_changed(self, key: str) -> bool:
        """Return True if a key's file was changed, made or deleted since the store was opened."""
        if self.has_all_stamps or key in self.stamps:
            return self._stamp(key) != self.stamps.get(key)
        # This key's time was not noted, so it has changed if it is newer than the opening.
        # A chunk that was deleted has changed the folder that it was in.
        path = self.root / key
        nearest = next(entry for entry in (path, *path.parents) if entry.exists())
        return self.opened_at < nearest.stat().st_mtime_ns <= time.time_ns()

    def _checked(self, key: str, buffer: Any) -> Any:
        """Return the `buffer` that was read for `key`, unless it has changed or is damaged."""
        if not self.root.is_dir():
            raise FileError(f"{self.root.name} was moved or deleted while it was being read.")
        if self._has_changed(key) or self.root.stat().st_ino != self.inode:
            raise FileError(f"{self.root.name} has changed since it was opened. Open it again.")
        wanted = self.checksums.get(key)
        if wanted is not None and (buffer is None or zlib.crc32(buffer.to_bytes()) != wanted):
            raise FileError(f"{self.root.name} is damaged: {key} is not as it was written.")
        return buffer

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        return self._checked(key, await super().get(key, *args, **options))

    def get_sync(self, key: str, **options: Any) -> Any:
        return self._checked(key, super().get_sync(key, **options))
