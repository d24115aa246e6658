"""Writing a result block by block, to any format, so that an interrupted run can be resumed.

A *store of atoms* is a .atoms.zarr folder. It holds a series compactly, as its motion, a few images
with their time courses, and the quantised rest.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import along_axis, is_lazy
from ..core.axes import SPACE, Axes
from ..core.axis_options import AxisNames, UnitOption, renamed, rescaled
from ..core.block_array import BlockArray
from ..core.errors import InputError
from ..core.excerpt import Excerpt
from ..core.executor import offloaded
from ..core.files import VERSION
from ..core.image import Image
from ..core.output import PARTIAL, claimed
from ..core.runtime import portion, steps
from ..core.slices import whole
from ..core.types import Array, PathLike, Region
from ..io import atom_store, atom_writer
from ..io.atom_store import Layout
from ..io.formats import write_image
from ..io.work import Work
from ..motion.motion import Motion
from ..noise.profile import NoiseProfile
from . import maps
from .block import Block
from .engine import Engine
from .error_maps import noise_map
from .stack import Stack

# The quantisation step of a store of atoms, in standard deviations of the noise. Rounding errs by
# half of it, which is just under a twentieth.
_STEP = 0.098
# Where it is dark the step follows the noise down, to this share of the noise's overall level.
_LEAST_NOISE = 0.1
# Where there is no noise to go by, the step is this share of the picture's peak.
_FINEST_STEP = 1e-6


def axes_to_save(
    axes: Axes,
    axis_names: AxisNames,
    spacing: Sequence[float] | None,
    unit: UnitOption,
    *,
    unit_assumed: bool,
) -> Axes:
    """Return a result's `axes` with the names, steps and unit that `Denoised.save` was given.

    If the steps came with no unit (`unit_assumed`), `unit` names theirs and does not convert them.
    """
    axes = renamed(axes, axis_names)
    if unit is not None and unit_assumed:
        for place in axes.having(*SPACE):
            axes = axes.changed(place, unit=None)
    return rescaled(axes, spacing, unit)


def save_image(
    path: PathLike,
    engine: Engine,
    image: Image,
    blocks: BlockArray | None,
    dtype: DTypeLike | None,
    *,
    registered: bool,
) -> int:
    """Write a result's `image` as an image file, and return the number of clipped pixels.

    If the result is still to be computed by `blocks`, the writing can be resumed. Those blocks are
    registered on the way if `image` is the `registered` movie.
    """
    work = None
    if blocks is not None:
        blocks = maps.registered(engine, blocks) if registered else blocks
        work = work_of(engine, blocks, registered=registered)
    return write_image(path, image, dtype, work)


def save_atoms(path: PathLike, engine: Engine, image: Image, blocks: BlockArray | None) -> None:
    """Write a series's `image` as a store of atoms. `blocks` computes it, if it is not at hand."""
    if blocks is None:
        cut = partial(Excerpt.of, image.data, major=engine.stack.series or 0)
        blocks = BlockArray(engine.schedule, engine.planner.dtype, lambda _: cut, keeps=False)
    write_atoms(path, engine, image, work_of(engine, blocks))


def work_of(
    engine: Engine, array: BlockArray, *, registered: bool = False, keep_partial: bool = False
) -> Work:
    """Return the `Work` that writes `array`: this engine's result, or that result `registered`.

    Its job is a digest of the version, the settings and the input, so that only the same call can
    resume it. A lazy input is only sampled for that. `keep_partial` is as in `Work`.
    """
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
        sigmas = replace(stack, source=options.sigma_map, phases=None)
        for channel in range(stack.channels):
            for block in sigmas.sample(stack.sample_indices(channel)):
                job.update(block.tobytes())
    return Work(array, engine.chunks, job.hexdigest(), engine.inputs.read_batch, keep_partial)


def require_series(stack: Stack, **others: object) -> None:
    """Raise `InputError` unless the result of this `stack` can be written as a store of atoms.

    `others` are keywords of `save` for which such a store has no use. Each must be None.
    """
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
    """The `Sink` that packs each block of a series into the store of atoms in `folder`."""

    engine: Engine
    layout: Layout
    folder: Path
    # Several machines may write to it at once.
    shared: bool = True

    def put(self, key: Region, values: Excerpt) -> int:
        """Store the denoised `values` of the block `key`, and return 0, since none is clipped.

        A window's first block also writes the window's motion.
        """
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
        # The last profile is for alpha, which has no noise.
        with portion(0.2, "Saving"):
            for colour, profile in zip(
                steps(colours), (*profiles, NoiseProfile.white(0.0)), strict=False
            ):
                allowed_at = partial(_allowed_at, profile, layout.dtype.kind == "c")
                write((*plane, colour), partial(_step_at, profile), allowed_at)
        return 0

    def has(self, key: Region) -> bool:
        """Trust the log: a store that lacks a chunk says so when it is read."""
        return True

    def flush(self) -> None:
        """Do nothing, since zarr holds nothing back."""


def _noise_at(block: Block, result: Excerpt, key: Region) -> Array:
    """Return the `noise_map` of the `result` at `key`, which is some frames of the block."""
    with portion(0):
        series = block.stack.axes.spanned[0]
        frames = along_axis(block.key, series, key[series])
        return maps.map_block(noise_map, result, replace(block, key=frames))[key]


def _step_at(profile: NoiseProfile, picture: Array) -> Array:
    """Return the quantisation step at each pixel of a series's mean `picture`.

    Both are in the image's units. The step is `_STEP` of the noise's standard deviation at that
    intensity, but is not raised where the noise is above its overall level.
    """
    finest = _FINEST_STEP * float(np.abs(picture).max()) or 1e-30
    if not profile.sigma:
        return np.full(picture.shape, finest)
    noise = np.clip(profile.deviation_at(picture), _LEAST_NOISE * profile.sigma, profile.sigma)
    return np.asarray(_STEP * noise)


def _allowed_at(profile: NoiseProfile, is_complex: bool, noise: Array) -> Array:
    """Return the largest error that each stored value may have, in the image's units.

    `noise` is a map of the noise's standard deviation, of which at most the `profile`'s overall
    level counts. For complex values, the error is that of each part.
    """
    local = np.nan_to_num(noise) / np.sqrt(1 + is_complex, dtype=noise.dtype)
    return np.asarray(_STEP / 2 * np.minimum(local, profile.sigma))
