"""A zarr store that notices when it is changed, moved or deleted while it is being read.

Zarr takes a missing chunk for one of zeros, so none of those would be an error.
"""

import time
from pathlib import Path
from typing import Any, Self

from zarr.storage import LocalStore

from ..core.errors import FileError


class WatchedStore(LocalStore):
    def __init__(self, root: Path | str, *, read_only: bool = True) -> None:
        super().__init__(Path(root).absolute(), read_only=True)
        self.opened_at, self.inode = time.time_ns(), self.root.stat().st_ino

    def with_read_only(self, read_only: bool = True) -> Self:
        return self

    def _check(self, key: str) -> None:
        """A chunk that was deleted has changed the folder that it was in."""
        if not self.root.is_dir():
            raise FileError(f"{self.root.name} was moved or deleted while it was being read.")
        path = self.root / key
        nearest = next(own for own in (path, *path.parents) if own.exists())
        changed = self.opened_at < nearest.stat().st_mtime_ns <= time.time_ns()
        if changed or self.root.stat().st_ino != self.inode:
            raise FileError(f"{self.root.name} has changed since it was opened. Open it again.")

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        found = await super().get(key, *args, **options)
        self._check(key)
        return found

    def get_sync(self, key: str, **options: Any) -> Any:
        found = super().get_sync(key, **options)
        self._check(key)
        return found
