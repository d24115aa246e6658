"""Writing an array that takes long to compute, so that an interrupted run can be resumed.

A *batch* is a region of the array whose blocks are computed from one reading of the input. It is
what is logged as done, and skipped on resuming. A *run* is one attempt to write the file.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from contextlib import closing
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
    """A destination for computed blocks."""

    @property
    def shared(self) -> bool:
        """True if several machines may write to it at once."""

    def put(self, key: Region, values: Excerpt) -> int:
        """Write the values at `key`, and return how many of them the file's dtype clipped.

        `key` is a region of the whole array, and `values` is indexed by such regions too.
        """

    def has(self, key: Region) -> bool:
        """Return True if what an earlier run wrote at `key` is still there."""

    def flush(self) -> None:
        """Make what has been written safe on disk, before it is logged as done."""


@dataclass(frozen=True)
class Work:
    """An `array` to be written in these `chunks`, batch by batch.

    Attributes
    ----------
    job
        A digest of the settings and of a sample of the input.
    read
        Returns the input of a batch, and a digest of it. While that input is held, the `array`
        does not read it again.
    keep_partial
        Whether even short work is kept after an interruption.
    """

    array: BlockArray
    chunks: Grid
    job: str
    read: Callable[[Region], tuple[Excerpt, int]]
    keep_partial: bool = False

    def begin(self, output: Output, image: Image, *more: object) -> dict[str, Any]:
        """Start or resume writing `image` to `output`, and return the batches that are done.

        Those are an earlier run's, by their names, each with its input's digest and its number of
        clipped values. They count only if that run had the same job, batches, image description and
        `more`, which is anything else that shapes the file, such as its dtype.
        """
        identity = [self.job, self.array.schedule.batches.block_shape, image.name, image.settings]
        described = json.dumps([*identity, image.axes.as_plain(), *more]).encode()
        return output.begin(hashlib.sha256(described).hexdigest(), keep_partial=self.keep_partial)

    def write(self, output: Output, done: Mapping[str, Any], sink: Sink) -> tuple[str, int]:
        """Compute the batches, put them in `sink`, and log each one in `output`.

        A batch is skipped if `begin` gave it as `done`, its input is unchanged and the sink still
        has it. Returns what `finished_job` would, and the number of values that were clipped.
        """
        schedule = self.array.schedule
        batches, on_cluster = schedule.batches.blocks(), active_client() is not None
        # A cluster's workers read for themselves. Unless they can write too, they send blocks back.
        direct = sink.shared or not on_cluster
        computed = partial(self._computed, done, sink, direct)
        compute = offloaded(computed) if on_cluster else computed

        def write(batch: Region) -> tuple[int, int]:
            digest, count, blocks = compute(batch)
            return digest, count + sum(sink.put(*block) for block in blocks)

        if on_cluster:
            size = math.prod(schedule.batches.block_shape) * self.array.dtype.itemsize
            written = spread(write, batches, 0 if direct else 2 * size, portable=True)
        else:
            written = schedule.each_batch(write, batches)
        digests = clipped = 0
        # After an error, our workers must have stopped before the partial file is tidied away.
        with closing(written):
            for batch, (digest, count) in zip(batches, written, strict=True):
                sink.flush()
                output.record(_batch_name(batch), [digest, count])
                digests, clipped = digests + digest, clipped + count
        return f"{self.job}.{digests:x}", clipped

    def finished_job(self) -> str:
        """Return `job` followed by a digest of the whole input, which is read for this."""
        schedule = self.array.schedule
        digests = schedule.each_batch(lambda key: self.read(key)[1], schedule.batches.blocks())
        return f"{self.job}.{sum(digests):x}"

    def _computed(
        self, done: Mapping[str, Any], sink: Sink, direct: bool, batch: Region
    ) -> tuple[int, int, list[tuple[Region, Excerpt]]]:
        """Compute a batch unless it is `done`, and put its blocks in the sink if `direct`.

        Returns its input's digest, the number of clipped values, and the blocks that are still to
        be put.
        """
        with portion(0.01):
            # While `_held` is alive, the array uses this input and does not read it again.
            _held, digest = self.read(batch)
        before = done.get(_batch_name(batch))
        if before and before[0] == digest and sink.has(batch):
            return digest, before[1], []
        if direct:
            return digest, sum(self.array.visit(batch, sink.put)), []
        return digest, 0, self.array.visit(batch, lambda key, values: (key, values))


def _batch_name(batch: Region) -> str:
    """Return a batch's name in the log: the index of its first pixel, as in "0.512.512"."""
    return ".".join(map(str, corner(batch)))
