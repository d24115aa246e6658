"""Writing a result block by block, to any format, so that an interrupted run can be resumed."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core.arrays import along_axis, is_lazy
from ..core.block_array import BlockArray
from ..core.errors import InputError
from ..core.excerpt import Excerpt
from ..core.executor import offloaded
from ..core.files import VERSION
from ..core.image import Image
from ..core.output import PARTIAL, claimed
from ..core.runtime import portion, steps
from ..core.slices import whole
from ..core.types import Array, PathLike, Region, Source
from ..io import atom_store, atom_writer
from ..io.atom_store import Layout
from ..io.work import Work
from ..motion.motion import Motion
from ..noise.profile import NoiseProfile
from .block import Block
from .engine import Engine
from .error_maps import noise_map
from .maps import map_block
from .stack import Stack

# Of the noise's deviation. Rounding to this errs by half of it, which is just under a twentieth.
_STEP = 0.098
# Where it is dark the step follows the noise down, to this share of its overall level.
_LEAST_NOISE = 0.1
# With no noise to go by, of the picture's peak.
_FINEST_STEP = 1e-6


def work_of(
    engine: Engine, array: BlockArray, *, registered: bool = False, keep_partial: bool = False
) -> Work:
    """Writing an `array` of this engine's: its result, or that `registered`."""
    stack, options = engine.stack, engine.planner.options
    given = options.noise and options.noise.as_lists()
    described = [VERSION, stack.axes.as_plain(), str(stack.source.dtype), given, registered]
    job = hashlib.sha256(
        repr([*described, stack.settings(), options.settings(), options.motion_setting]).encode()
    )
    job.update(engine.planner.sample_digest)
    if options.model is not None:
        learned = options.union.arrays.values() if options.union else [options.model.matrix]
        job.update(b"".join(array.tobytes() for array in learned))
    if isinstance(options.motion, Motion):
        job.update(options.motion.placements.tobytes())
    everything = whole(stack.axes.shape)
    for source in (stack.source, options.sigma_map):
        if source is not None and not is_lazy(source):
            job.update(Excerpt.of(source, everything).digest(everything).encode())
    if is_lazy(options.sigma_map):
        maps = replace(stack, source=options.sigma_map, phases=None)
        for channel in range(stack.channels):
            for block in maps.sample(stack.sample_indices(channel)):
                job.update(block.tobytes())
    return Work(array, engine.chunks, job.hexdigest(), engine.inputs.read_batch, keep_partial)


def as_blocks(engine: Engine, image: Source) -> BlockArray:
    """A result that is at hand, in the blocks in which it was made."""
    if isinstance(image, BlockArray):
        return image
    cut = partial(Excerpt.of, image, major=engine.stack.series or 0)
    return BlockArray(engine.schedule, engine.planner.dtype, lambda _: cut, keeps=False)


def require_series(stack: Stack, **others: object) -> None:
    """`others` are the keywords that were given for a store of atoms, which has no use for them."""
    if wrong := [name for name, value in others.items() if value is not None]:
        raise InputError(f"{wrong[0]}= does not apply to a store of atoms.")
    if stack.series is None:
        raise InputError(
            "Only a series has atoms to store. Use .ome.zarr or .ome.tif for this image."
        )


def write_atoms(path: PathLike, engine: Engine, image: Image, work: Work) -> None:
    """Write a series as a store of atoms. The `image` describes it, and `work` gives its values."""
    atom_store.check(Path(path).expanduser())
    axes = engine.stack.axes
    block = zip(axes, engine.schedule.blocks.block_shape, strict=True)
    part = tuple(1 if axis.role == "colour" else side for axis, side in block)
    layout = Layout(axes, part, engine.planner.dtype)
    with claimed(path) as output:
        if not (done := work.begin(output, image)):
            atom_writer.create(output.partial, layout)
        job, _ = work.write(output, done, _AtomSink(engine, layout, output.partial))
        atom_writer.finish(output.partial, layout, image, job)
        for scratch in list(output.partial.rglob(f"*{PARTIAL}")):  # zarr's own, after a kill
            scratch.unlink()
        output.finish()


@dataclass(frozen=True)
class _AtomSink:
    engine: Engine
    layout: Layout
    folder: Path
    shared: bool = True

    def put(self, key: Region, values: Excerpt) -> int:
        engine, layout = self.engine, self.layout
        window = engine.schedule.batches.around(key)
        placements = engine.motion.placements(window)
        if key == engine.schedule.blocks.around(window):
            atom_writer.write_motion(self.folder, layout, window, placements)
        index = tuple(key[axis].start for axis in layout.axes.batch_axes)
        profiles = engine.planner.plan_for(engine.stack, index).conditioner.profiles
        *plane, last = key
        colours = [slice(n, n + 1) for n in range(last.stop)] if layout.axes.colour else [last]
        noise = partial(_noise_at, Block(*engine.inputs.excerpts(key), key, key), values)
        given = (self.folder, layout, values, noise, placements["field"])
        write = offloaded(partial(atom_writer.write_part, *given))
        # Alpha has no noise.
        with portion(0.2, "Saving"):
            for colour, profile in zip(
                steps(colours), (*profiles, NoiseProfile.white(0.0)), strict=False
            ):
                allowed_at = partial(_allowed_at, profile, layout.dtype.kind == "c")
                write((*plane, colour), partial(_step_at, profile), allowed_at)
        return 0

    def has(self, key: Region) -> bool:
        """The log is trusted: a store that lacks a chunk says so when it is read."""
        return True

    def flush(self) -> None:
        """Zarr holds nothing back."""


def _noise_at(block: Block, result: Excerpt, key: Region) -> Array:
    """The result's `noise_map` in some frames of a block."""
    with portion(0):
        frames = along_axis(block.key, series := block.stack.axes.spanned[0], key[series])
        return map_block(noise_map, result, replace(block, key=frames))[key]


def _step_at(profile: NoiseProfile, picture: Array) -> Array:
    finest = _FINEST_STEP * float(np.abs(picture).max()) or 1e-30
    if not profile.sigma:
        return np.full(picture.shape, finest)
    noise = np.clip(profile.deviation_at(picture), _LEAST_NOISE * profile.sigma, profile.sigma)
    return np.asarray(_STEP * noise)


def _allowed_at(profile: NoiseProfile, is_complex: bool, noise: Array) -> Array:
    """The largest error of a real value, or of each part of a complex one."""
    local = np.nan_to_num(noise) / np.sqrt(1 + is_complex, dtype=noise.dtype)
    return np.asarray(_STEP / 2 * np.minimum(local, profile.sigma))
