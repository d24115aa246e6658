"""A lazy result as pieces of work for a writer, each with a digest of its input."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

from ..core.arrays import is_lazy, read
from ..core.files import VERSION
from ..core.patches import boxes
from ..core.runtime import lanes_for
from ..core.types import Region, Shape
from ..io.pixels import Put
from .stack import Stack
from .tiles import Tiles
from .windows import GRID

_PIXELS_AT_ONCE = 2**23
_SERIES_PIXELS_AT_ONCE = 3 * 2**23


@dataclass(frozen=True)
class Pieces:
    """The `Work` of denoising, in parts of the shape `tile`."""

    tiles: Tiles
    tile: Shape
    precious: bool = False

    @cached_property
    def job(self) -> str:
        """Stands for the settings, and the data; of a lazy array, the sample that is fitted to."""
        stack, options = self.tiles.stack, self.tiles.planner.options
        given = options.noise and options.noise.as_lists()
        described = [VERSION, stack.axes.as_plain(), str(stack.source.dtype), given]
        digest = hashlib.sha256(repr([*described, stack.settings(), options.settings()]).encode())
        if "model" in options.own:
            digest.update(options.own["model"].matrix.tobytes())
        for source in (own for own in (stack.source, options.sigma_map) if own is not None):
            if is_lazy(source):
                for channel in range(stack.channels):
                    for block in replace(stack, source=source).sample(
                        stack.sample_indices(channel)
                    ):
                        digest.update(block.tobytes())
            else:
                for key in boxes(stack.axes.shape, self.chunk):
                    digest.update(source[key].tobytes())
        return digest.hexdigest()

    @property
    def chunk(self) -> Shape:
        """A tile; of a series, a few frames of one, so that a frame is quick to look at."""
        series = self.tiles.stack.series
        return tuple(min(n, GRID) if axis == series else n for axis, n in enumerate(self.tile))

    @property
    def piece(self) -> Shape:
        """A chunk, deepened along batch axes so that the input's chunks are decoded fewer times."""
        stack, chunk, piece = self.tiles.stack, self.chunk, list(self.chunk)
        source = stack.source
        chunks = getattr(source, "chunksize", None) or getattr(source, "chunks", None) or chunk
        if stack.series is not None:
            # The windows at a piece's ends are filtered twice, so it holds many.
            frames = source.shape[stack.series]
            runs = math.ceil(
                frames * math.prod(chunk) / chunk[stack.series] / _SERIES_PIXELS_AT_ONCE
            )
            piece[stack.series] = math.ceil(frames / runs / GRID) * GRID
        for axis in reversed(stack.axes.batch_axes):
            piece[axis] = max(min(chunks[axis], _PIXELS_AT_ONCE // math.prod(piece)), 1)
        return tuple(piece)

    @property
    def at_once(self) -> int | None:
        sizes = zip(self.tiles.stack.axes.shape, self.piece, strict=True)
        return lanes_for(math.prod(math.ceil(n / side) for n, side in sizes), math.prod(self.tile))

    def digest(self, key: Region) -> str:
        hashed = hashlib.sha256()
        for part in self.tiles.reads(key):
            hashed.update(read(self.tiles.stack.source, part).tobytes())
        return hashed.hexdigest()

    def compute(self, key: Region, put: Put) -> str:
        """One window of a series is read at a time, however long that is."""
        hashed = hashlib.sha256()

        def fetch(part: Region) -> Stack:
            stack = self.tiles.stack.cached()
            hashed.update(stack.source[part].tobytes())
            return stack

        for part, values in self.tiles.in_runs(key, fetch):
            put(part, values)
        return hashed.hexdigest()
