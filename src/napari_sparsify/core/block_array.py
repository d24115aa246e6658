"""An array that is computed block by block: any part of it, all of it, or as a dask array."""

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

# Reads what a region's blocks need, and returns the function that computes one of them.
Prepare: TypeAlias = Callable[[Region], Callable[[Region], Value]]

# How much of an array is kept whose blocks are quick to compute again.
_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class Schedule:
    """How an array is cut for computing.

    Attributes
    ----------
    blocks
        Each is computed by itself, and depends on nothing but its own input.
    batches
        A coarser grid. The blocks of a batch share one reading of the input.
    bytes_each
        About how much memory a block takes while it is computed.
    costly
        Whether a block takes long, and can use all workers by itself, as a series's can.
    workers
        How many compute it when dask asks for a part.
    """

    blocks: Grid
    batches: Grid
    bytes_each: float
    costly: bool
    workers: int

    @property
    def total_bytes(self) -> float:
        return self.bytes_each * math.prod(len(edges) - 1 for edges in self.blocks.edges)

    @property
    def batch_bytes(self) -> float:
        first = self.batches.block([0] * len(self.batches.edges))
        return self.bytes_each * len(self.blocks.blocks(first))

    @property
    def has_several_in_batch(self) -> bool:
        return self.batches.block_shape != self.blocks.block_shape

    def each_batch(
        self, work: Callable[[Region], Value], batches: list[Region], *, portable: bool = False
    ) -> Generator[Value]:
        """Yield ``work(batch)`` in order. A few large ones take turns, and share their blocks."""
        divisible = self.costly or self.has_several_in_batch
        return spread(work, batches, self.batch_bytes, divisible=divisible, portable=portable)

    def each_block(self, work: Callable[[Region], Value], blocks: list[Region]) -> list[Value]:
        """``work(block)`` for some blocks of one batch."""
        return list(spread(work, blocks, self.bytes_each, divisible=self.costly))


@dataclass(eq=False)
class BlockArray:
    """The array whose blocks `prepare` gives. Its keys have a slice with bounds for every axis.

    If it `keeps` its blocks, each is computed once: costly ones stay in temporary files while
    those take under half of the spare room there, and of others the latest stay in memory.

    If it is made from a costly one, `base` has that and gives the part of it that a block needs.
    Dask can then compute that part once for all of a cluster's workers.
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
        """Whether the values at `key` are at hand."""
        return all(corner(block) in self._kept for block in self.schedule.blocks.blocks(key))

    def visit(self, key: Region, use: Callable[[Region, Excerpt], Value]) -> list[Value]:
        """``use(block, values)`` for the blocks at `key`, which lies within one batch."""
        blocks = self.schedule.blocks.blocks(key)
        at_hand = {corner(block): self._kept.get(corner(block)) for block in blocks}
        missing = [block for block in blocks if at_hand[corner(block)] is None]
        compute = self.prepare(bounds(missing)) if missing else None

        def used(block: Region) -> Value:
            with in_turn(self, corner(block)):
                if (values := at_hand[corner(block)] or self._kept.get(corner(block))) is None:
                    assert compute is not None
                    self._keep(block, values := compute(block))
            return use(block, values)

        return self.schedule.each_block(used, blocks)

    def _keep(self, block: Region, values: Excerpt) -> None:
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
        """Whether there is room for all its blocks, and for what was learned of them."""
        missing = math.prod(self.shape) * self.dtype.itemsize - self._kept_bytes
        return self.keeps and missing * (3 if self._goes_to_disk else 1) <= self._room()

    def _room(self) -> float:
        """For kept blocks. On disk, it is as much as stays free beside a batch's working files."""
        if not self._goes_to_disk:
            return _KEPT_BYTES
        return scratch.free_temporary_space() - self.schedule.batch_bytes

    @property
    def _goes_to_disk(self) -> bool:
        size = math.prod(self.shape) * self.dtype.itemsize
        return self.schedule.costly and size > scratch.MOST_IN_MEMORY

    def excerpt(self, key: Region) -> Excerpt:
        """The blocks that `key` touches."""

        def held(_: Region, values: Excerpt) -> Excerpt:
            if self._goes_to_disk:
                values.to_disk()
            return values

        parts = [overlap(batch, key) for batch in self.schedule.batches.blocks(key)]
        found = self.schedule.each_batch(lambda part: self.visit(part, held), parts)
        return Excerpt.joined(values for batch in found for values in batch)

    def __getitem__(self, key: Region) -> Array:
        return np.array(self.excerpt(key)[key])

    def compute(self) -> Array:
        """All of it, in memory."""
        schedule, once = self.schedule, replace(self, keeps=False)
        output = np.empty(self.shape, self.dtype)

        def store(batch: Region) -> None:
            once.visit(batch, lambda _, values: values.copy_to(output))

        # A cluster would be sent a batch's whole input again for each of its blocks.
        portable = schedule.total_bytes >= LARGE_BYTES and not schedule.has_several_in_batch
        list(schedule.each_batch(store, schedule.batches.blocks(), portable=portable))
        return output

    def to_dask(self, title: str, chunks: Grid | None = None, owner: object = None) -> da.Array:
        """Each block is one task. Finer `chunks` are cut from it. `abandon` knows the `owner`."""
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
        """A dask graph in which each block gives its `Excerpt`."""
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
    """A copy, since whoever asked may write to it."""
    return np.array(values[key])


def excerpt_of(array: Source, key: Region, major: int = 0) -> Excerpt:
    """One that holds `key` of any array. A `BlockArray` gives its own blocks, with no copying."""
    return array.excerpt(key) if isinstance(array, BlockArray) else Excerpt.of(array, key, major)


class _Task:
    """Not a dataclass: dask would look inside one, find the source and compute all of it."""

    def __init__(self, array: BlockArray, owner: object, *, as_array: bool) -> None:
        self.array, self.owner, self.as_array = array, owner, as_array

    def __call__(self, block_id: Shape, *of_base: Excerpt) -> Array | Excerpt:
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
