"""An array that is computed block by block: any part of it, all of it, or as a dask array.

Blocks, batches and keys are all given as a `Region`, in the indices of the whole array.
"""

from __future__ import annotations

import math
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from . import scratch
from .arrays import overlap
from .excerpt import Excerpt
from .executor import LARGE_BYTES, SELF_SUFFICIENT_BYTES, dask_task, in_turn, spread
from .grid import Grid, bounds, corner
from .libraries import da
from .runtime import Value
from .types import Array, Region, Shape, Source

# A function that reads the input for all blocks in a region, and returns the function that
# computes any one of them.
Prepare: TypeAlias = Callable[[Region], Callable[[Region], Value]]

# How many bytes of computed blocks an array keeps, unless it keeps them in temporary files.
_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class Schedule:
    """How an array is cut for computing.

    Attributes
    ----------
    blocks
        The grid of blocks. Each is computed by itself, and depends only on its input.
    batches
        A coarser grid. The blocks of a batch share one reading of the input.
    bytes_each
        About how much memory a block takes while it is computed.
    costly
        Whether a block takes long and can use all workers by itself, as a block of a series can.
    workers
        How many workers are used when dask asks for a part of the array.
    """

    blocks: Grid
    batches: Grid
    bytes_each: float
    costly: bool
    workers: int

    @property
    def total_bytes(self) -> float:
        """The working memory of all blocks together, as a measure of the amount of work."""
        return self.bytes_each * math.prod(len(edges) - 1 for edges in self.blocks.edges)

    @property
    def batch_bytes(self) -> float:
        """The working memory of all blocks of the first batch together."""
        first = self.batches.block([0] * len(self.batches.edges))
        return self.bytes_each * len(self.blocks.blocks(first))

    @property
    def has_several_in_batch(self) -> bool:
        """True if a batch holds more than one block."""
        return self.batches.block_shape != self.blocks.block_shape

    def each_batch(
        self, work: Callable[[Region], Value], batches: list[Region], *, portable: bool = False
    ) -> Generator[Value]:
        """Yield ``work(batch)`` in order. If `portable`, offloaded work may go to a dask cluster.

        Batches run side by side. If they are few and large they take turns, and the workers share
        the blocks of each.
        """
        divisible = self.costly or self.has_several_in_batch
        return spread(work, batches, self.batch_bytes, divisible=divisible, portable=portable)

    def each_block(self, work: Callable[[Region], Value], blocks: list[Region]) -> list[Value]:
        """Return ``work(block)`` for each of these `blocks` of one batch, using the workers."""
        return list(spread(work, blocks, self.bytes_each, divisible=self.costly))


@dataclass(eq=False)
class BlockArray:
    """An array that is computed block by block. Its keys have a slice with bounds for every axis.

    Attributes
    ----------
    schedule
        Its blocks and batches, which also give its shape.
    dtype
        The type of its values.
    prepare
        Reads the input for a region, and returns the function that computes a block in it.
    keeps
        Whether computed blocks are cached. Those of a large, costly array stay in temporary files,
        as long as they take under half of the spare room there. Of others, the latest stay in
        memory.
    base
        For an array that is derived from a costly one: that array, and a function from a block
        to the region of it that the block needs. Dask can then compute that region once for all
        of a cluster's workers.
    """

    schedule: Schedule
    dtype: np.dtype[Any]
    prepare: Prepare[Excerpt]
    keeps: bool = True
    base: tuple[BlockArray, Callable[[Region], Region]] | None = None
    _kept: OrderedDict[Shape, Excerpt] = field(default_factory=OrderedDict, init=False)
    _kept_bytes: int = field(default=0, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.schedule, self.dtype, self.prepare, self.keeps, self.base)

    @property
    def shape(self) -> Shape:
        return self.schedule.blocks.shape

    def has(self, key: Region) -> bool:
        """True if all blocks that `key` touches are cached, so that reading it computes nothing."""
        return all(corner(block) in self._kept for block in self.schedule.blocks.blocks(key))

    def visit(self, key: Region, use: Callable[[Region, Excerpt], Value]) -> list[Value]:
        """Return ``use(block, values)`` for each block that `key` touches, in C order.

        `block` is the whole block's region, and `values` an `Excerpt` that holds it. `key` must lie
        within one batch. A block that is not cached is computed first. `use` may be called on
        several threads at once.
        """
        blocks = self.schedule.blocks.blocks(key)
        cached = {corner(block): self._kept.get(corner(block)) for block in blocks}
        missing = [block for block in blocks if cached[corner(block)] is None]
        compute = self.prepare(bounds(missing)) if missing else None

        def used(block: Region) -> Value:
            with in_turn(self, corner(block)):
                if (values := cached[corner(block)] or self._kept.get(corner(block))) is None:
                    assert compute is not None
                    self._keep(block, values := compute(block))
            return use(block, values)

        return self.schedule.each_block(used, blocks)

    def _keep(self, block: Region, values: Excerpt) -> None:
        """Cache a block, and drop the oldest ones while there is too little room."""
        if not self.keeps or corner(block) in self._kept:
            return
        if self._goes_to_disk:
            values.to_disk()
        with self._lock:
            self._kept[corner(block)] = values
            self._kept_bytes += values.nbytes
            while len(self._kept) > 1 and self._kept_bytes > self._room():
                self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes

    @property
    def can_keep_all(self) -> bool:
        """True if the cache has room for all the blocks that it does not hold yet.

        On disk, three times their size must be free, since the denoiser also stores there what it
        learned of each block, such as a series's atoms.
        """
        missing = math.prod(self.shape) * self.dtype.itemsize - self._kept_bytes
        return self.keeps and missing * (3 if self._goes_to_disk else 1) <= self._room()

    def _room(self) -> float:
        """Return how many bytes the cache may hold.

        On disk, that is as much as would stay free beside a batch's working files.
        """
        if not self._goes_to_disk:
            return _KEPT_BYTES
        return scratch.free_temporary_space() - self.schedule.batch_bytes

    @property
    def _goes_to_disk(self) -> bool:
        """True if the cache is in temporary files, as it is for a large array of costly blocks."""
        size = math.prod(self.shape) * self.dtype.itemsize
        return self.schedule.costly and size > scratch.MOST_IN_MEMORY

    def excerpt(self, key: Region) -> Excerpt:
        """Return an `Excerpt` of the whole blocks that `key` touches, computing them as needed."""

        def held(_: Region, values: Excerpt) -> Excerpt:
            if self._goes_to_disk:
                values.to_disk()
            return values

        parts = [overlap(batch, key) for batch in self.schedule.batches.blocks(key)]
        by_batch = self.schedule.each_batch(lambda part: self.visit(part, held), parts)
        return Excerpt.joined(values for batch in by_batch for values in batch)

    def __getitem__(self, key: Region) -> Array:
        return np.array(self.excerpt(key)[key])

    def compute(self) -> Array:
        """Compute the whole array into memory. The cache is neither read nor filled."""
        schedule, uncached = self.schedule, replace(self, keeps=False)
        output = np.empty(self.shape, self.dtype)

        def store(batch: Region) -> None:
            uncached.visit(batch, lambda _, values: values.copy_to(output))

        # A cluster would be sent a batch's whole input again for each of its blocks.
        portable = schedule.total_bytes >= LARGE_BYTES and not schedule.has_several_in_batch
        list(schedule.each_batch(store, schedule.batches.blocks(), portable=portable))
        return output

    def to_dask(self, title: str, chunks: Grid | None = None, owner: object = None) -> da.Array:
        """Return it as a dask array whose name starts with `title`, with one task for each block.

        `chunks` is a finer grid, each of whose chunks must lie within one block. `owner` is any
        object, by default this array: ``executor.abandon(owner)`` cancels the running tasks.
        """
        grid, name = self.schedule.blocks, f"{title}-{uuid.uuid4().hex}"
        chunks, meta = chunks or grid, np.empty((0,) * len(grid.shape), self.dtype)
        if chunks == grid and self.base is None:
            # This graph is written out only where it is used, however many blocks there are.
            task = _Task(self, owner or self, as_array=True)
            return da.map_blocks(task, chunks=grid.chunks, meta=meta, name=name)
        tasks = self._tasks(f"block-{name}", owner or self)
        for key in chunks.blocks():
            block = (f"block-{name}", *grid.position(key))
            tasks[name, *chunks.position(key)] = (partial(_cut, key), block)
        return da.Array(tasks, name, chunks.chunks, meta=meta)

    def _tasks(self, name: str, owner: object) -> dict[Any, Any]:
        """Return a dask graph in which the task of each block gives its `Excerpt`.

        A task's key is (`name`, *the block's position in the grid). The graph includes the tasks of
        the `base`, on which these depend.
        """
        grid, task = self.schedule.blocks, _Task(self, owner, as_array=False)
        tasks = {} if self.base is None else self.base[0]._tasks(f"base-{name}", owner)
        for key in grid.blocks():
            needed = []
            if self.base is not None:
                base = self.base[0].schedule.blocks
                needed = [
                    (f"base-{name}", *base.position(b)) for b in base.blocks(self.base[1](key))
                ]
            tasks[name, *grid.position(key)] = (partial(task, grid.position(key)), *needed)
        return tasks


def _cut(key: Region, values: Excerpt) -> Array:
    """Return the values at `key` as a copy, since the caller may write to them."""
    return np.array(values[key])


def excerpt_of(array: Source, key: Region, major: int = 0) -> Excerpt:
    """Return an `Excerpt` of the region `key` of any array, with axis `major` stored first.

    A `BlockArray` gives its blocks as they are, with no copying and whatever `major` is.
    """
    return array.excerpt(key) if isinstance(array, BlockArray) else Excerpt.of(array, key, major)


class _Task:
    """The dask task that computes one block, given the blocks of the array's `base` that it needs.

    It is not a dataclass: dask would look inside one, find the source and compute all of it.
    """

    def __init__(self, array: BlockArray, owner: object, *, as_array: bool) -> None:
        self.array, self.owner, self.as_array = array, owner, as_array

    def __call__(self, block_id: Shape, *of_base: Excerpt) -> Array | Excerpt:
        """Return the block at position `block_id`: an array if `as_array`, or an excerpt.

        `of_base` are blocks of the `base` that other tasks have computed. They are put in its
        cache, so that this task does not compute them again.
        """
        if self.array.base is not None:
            for values in of_base:
                self.array.base[0]._keep(values.parts[0][0], values)
        schedule = self.array.schedule
        key = schedule.blocks.block(block_id)
        # Huge blocks take turns, so that memory does not grow with dask's threads.
        turns = schedule.costly and schedule.bytes_each >= SELF_SUFFICIENT_BYTES
        turns = turns and not self.array.has(key)
        with (
            dask_task(self.owner, schedule.workers, schedule.total_bytes, takes_turns=turns),
            in_turn(self.array, "task") if turns else nullcontext(),
        ):
            return self.array[key] if self.as_array else self.array.excerpt(key)
