"""Costlier filters for things that move by themselves, which atoms fit poorly.

Each filter reports the share of the noise that it keeps, which is also about its squared error.
Their estimates are weighed by that, place by place.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.algebra import ramp
from ..core.arrays import sides_of, within
from ..core.executor import offloaded, spread
from ..core.patches import boxes, even_size
from ..core.runtime import portion
from ..core.scratch import Scratch
from ..core.types import Array, Region, Shape
from ..priors.groups import Grouping
from ..priors.lapped import along
from ..priors.nonlocal_filter import Round, filter_in_rounds
from .atoms import Atoms
from .estimate import Estimate
from .flashes import lost_flashes
from .fourier_shrinkage import FourierShrinkage
from .resting import Scene

# Between these errors of the atoms, over the noise's variance, these filters come in.
_WORTH_MORE = (0.011, 0.017)
# By the axes of a frame: the boxes that they work on, frames first, and their margins.
_BOX = {2: (96, 160, 160), 3: (48, 16, 64, 64)}
MARGINS = {2: (8, 16, 16), 3: (4, 4, 8, 8)}
# The atoms count as much as the Fourier filter where they keep this many times its noise. One
# threshold keeps little noise but errs more than that says, and Wiener's gains do not.
_EVEN_WITH_FOURIER = {False: 1.5, True: 0.75}
# A filter that errs this many times less than the other gets all the weight. So where the atoms
# suit, nothing blunts a transient, and no groups are formed.
_DECISIVE = 2.2
_GROUP_ROUNDS = (Round(0.3), Round(0))
# The Fourier filter loses weak signal, even where it keeps no noise.
_LEAST_KEPT = 0.002
# The atoms are judged over so many frames, and what they leave counts from so many deviations.
_JUDGED_FRAMES, _BEYOND_CHANCE = (16, 96), 3


@dataclass(frozen=True)
class MovingFilters:
    """A space-time Fourier filter; with a `grouping`, groups of similar patches follow it."""

    fourier: FourierShrinkage
    grouping: Grouping | None = None

    def __call__(self, scene: Scene, estimate: Estimate, lasting: Array) -> Scratch | None:
        """What they change, in the boxes where the atoms err enough to need them."""
        tiling, errors = estimate.atoms.tiling, errors_of(estimate.atoms)
        shape = (len(scene.frames), *tiling.shape)
        size = even_size(shape, _BOX[len(tiling.shape)])
        margins = MARGINS[len(tiling.shape)]
        size = tuple(
            math.ceil(side / step) * step for side, step in zip(size, margins, strict=True)
        )

        def errors_in(box: Region) -> Array:
            covers = [cover[:, span].T for cover, span in zip(tiling.covers, box[1:], strict=True)]
            return along(errors[..., box[0]], covers)

        def wanted_in(box: Region) -> Region:
            near = [c[:, span].any(axis=1) for c, span in zip(tiling.covers, box[1:], strict=True)]
            if errors[..., box[0]][np.ix_(*near)].max() <= _WORTH_MORE[0]:
                return ()
            found = ndimage.find_objects((errors_in(box) > _WORTH_MORE[0]).view(np.uint8))
            return tuple(
                slice(span.start + own.start // step * step, span.start + own.stop)
                for part in found
                for own, span, step in zip(part, box, margins, strict=True)
            )

        def change(box: Region) -> Array:
            outer = tuple(
                slice(max(span.start - margin, 0), min(span.stop + margin, n))
                for span, margin, n in zip(box, margins, shape, strict=True)
            )
            noisy, variance = scene.read(outer[1:], outer[0])
            learned = estimate.frames(outer[0], outer[1:])
            noisy = np.where(variance > 0, noisy - lasting[:, None, *outer[1:]], learned)
            variance = np.where(variance > 0, variance, scene.deviation[outer[1:]] ** 2)
            origin = tuple(np.add([s.start for s in outer], (0, *scene.origin)).tolist())
            picture = estimate.picture[:, *outer[1:]]
            refined = self._refined(noisy, variance, picture, learned, errors_in(outer), origin)
            return np.asarray((refined - learned)[:, *within(box, outer)].swapaxes(0, 1))

        wanted = list(filter(None, map(wanted_in, boxes(shape, size))))
        if len(scene.frames) == 1 or not wanted:
            return None
        more = Scratch((shape[0], len(lasting), *shape[1:]), np.float16)

        def store(box: Region) -> None:
            more[box[0], :, *box[1:]] = np.clip(change(box), -6e4, 6e4)

        # The largest go first, so that the workers finish together.
        wanted.sort(key=lambda box: -math.prod(sides_of(box)))
        list(spread(offloaded(store), wanted, 150 * math.prod(size) * len(lasting), divisible=True))
        return more

    def _refined(
        self,
        noisy: Array,
        variance: Array,
        picture: Array,
        learned: Array,
        errors: Array,
        origin: Shape,
    ) -> Array:
        share = ramp(errors, _WORTH_MORE)
        with portion(1 if self.grouping is None else 0.2):
            other = self._with_fourier(noisy, variance, picture, learned, errors)
        if self.grouping is not None:
            # A group of n patches keeps at least 1 / n of the noise.
            share *= _share_of_other(errors * self.grouping.size)
            with portion(0.8):
                other = filter_in_rounds(
                    noisy, other, variance, self.grouping, origin, _GROUP_ROUNDS, share > 0
                )
        refined = learned + share * (other - learned)
        return np.asarray(refined + lost_flashes(noisy, refined, variance))

    def _with_fourier(
        self, noisy: Array, variance: Array, picture: Array, learned: Array, kept: Array
    ) -> Array:
        # A Fourier window has one level of noise.
        level = np.sqrt(variance.mean(axis=tuple(range(2, variance.ndim)), keepdims=True))
        moving, kept_by_fourier = self.fourier(
            (noisy - picture[:, None]) / level, variance / level**2
        )
        moving *= level
        moving += picture[:, None] - learned
        kept_by_fourier += _LEAST_KEPT
        moving *= _share_of_other(
            kept / (_EVEN_WITH_FOURIER[self.fourier.refined] * kept_by_fourier)
        )
        return np.asarray(moving + learned)


def errors_of(atoms: Atoms) -> Array:
    """(*tiles, frames): the atoms' squared error, over the noise's variance.

    It is a mean over some frames, as a transient's own would favour the filters that blunt it.
    """
    kept, left = np.moveaxis(atoms.errors, -1, 0)
    spans, beyond = np.minimum(_JUDGED_FRAMES, kept.shape[-1]).tolist(), np.zeros_like(left)
    for frames in spans:
        chance = _BEYOND_CHANCE * math.sqrt(0.5 / math.prod(atoms.tiling.tile) / frames)
        # The noise that the atoms keep is missing from what they leave.
        beyond = np.maximum(beyond, ndimage.uniform_filter1d(left + kept, frames) - chance)
    return np.asarray(ndimage.uniform_filter1d(kept, spans[0]) + beyond)


def _share_of_other(odds: Array) -> Array:
    """For the atoms' error over the other filter's."""
    return np.asarray(np.clip(0.5 + np.log(odds + 1e-6) / (2 * math.log(_DECISIVE)), 0, 1))
