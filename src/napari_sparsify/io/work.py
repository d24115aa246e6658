"""Writing an array that takes long to compute, so that an interrupted run can be resumed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ..core.block_array import BlockArray
from ..core.excerpt import Excerpt
from ..core.executor import active_client, offloaded, spread
from ..core.grid import Grid, corner
from ..core.image import Image
from ..core.output import Output
from ..core.runtime import portion
from ..core.types import Region


class Sink(Protocol):
    """Where computed blocks go."""

    @property
    def shared(self) -> bool:
        """Whether other machines may write to it too."""

    def put(self, key: Region, values: Excerpt) -> int:
        """Write the values at `key`. Returns how many the file's type could not hold."""

    def has(self, key: Region) -> bool:
        """Whether what an earlier run wrote at `key` is still there."""

    def flush(self) -> None: ...


@dataclass(frozen=True)
class Work:
    """An `array` to be written in these `chunks`, batch by batch.

    Attributes
    ----------
    job
        Stands for the settings and for a sample of the input.
    read
        Gives the input of a batch. While that is held, the `array` does not read it again.
    keep_partial
        Whether even short work is kept after an interruption.
    """

    array: BlockArray
    chunks: Grid
    job: str
    read: Callable[[Region], Excerpt]
    keep_partial: bool = False

    def begin(self, output: Output, image: Image, *more: object) -> dict[str, Any]:
        """The batches that an earlier run finished, if it wrote this `image` in the same way."""
        told = [self.job, self.array.schedule.batches.block_shape, image.name, image.settings]
        described = json.dumps([*told, image.axes.as_plain(), *more]).encode()
        return output.begin(hashlib.sha256(described).hexdigest(), keep_partial=self.keep_partial)

    def write(self, output: Output, done: Mapping[str, Any], sink: Sink) -> tuple[str, int]:
        """Write the batches that are not `done` from this same input, and log each in `output`.

        Returns what `finished_job` would, and the number of values that were clipped.
        """
        schedule, write = self.array.schedule, partial(self._write_batch, done, sink)
        batches = schedule.batches.blocks()
        if sink.shared and active_client() is not None:
            # Its workers then read and write for themselves, and no pixels pass through here.
            written = spread(offloaded(write), batches, 0, portable=True)
        else:
            written = schedule.each_batch(write, batches, portable=True)
        digests, clipped = [], 0
        try:
            for batch, (digest, count) in zip(batches, written, strict=True):
                sink.flush()
                output.record(_name(batch), [digest, count])
                digests.append(digest)
                clipped += count
        finally:
            written.close()  # nothing may write to the partial file once that is tidied away
        return self._with_input(digests), clipped

    def finished_job(self) -> str:
        """`job`, followed by what stands for all of the input. That is read for it."""
        schedule = self.array.schedule
        batches = schedule.batches.blocks()
        return self._with_input(schedule.each_batch(lambda key: self.read(key).digest(), batches))

    def _with_input(self, digests: Iterable[str]) -> str:
        return f"{self.job}.{hashlib.sha256(''.join(digests).encode()).hexdigest()}"

    def _write_batch(self, done: Mapping[str, Any], sink: Sink, batch: Region) -> tuple[str, int]:
        with portion(0.01):
            held = self.read(batch)
        digest, before = held.digest(), done.get(_name(batch))
        if before and before[0] == digest and sink.has(batch):
            return digest, before[1]
        return digest, sum(self.array.visit(batch, sink.put))


def _name(batch: Region) -> str:
    return ".".join(map(str, corner(batch)))
