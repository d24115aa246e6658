"""What conditioning knows of the noise before it sees a block, and the grid that it filters on.

Conditioning turns the noise of a block, a part of an image, into white noise. Components are
colours, or real and imaginary parts. The filters' grid has fewer pixels than the image where the
specimen has no detail as fine as a pixel.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..core.types import Array, Shape
from ..noise.profile import NoiseProfile
from ..noise.whitening import FULL_GRID, Whitener

# Noise counts as white if neighbouring pixels have at most this correlation.
_WHITE_CORRELATION = 0.3


@dataclass(frozen=True)
class Conditioner:
    """The settings of the `stages`, for all blocks that have one kind of noise.

    Attributes
    ----------
    profiles
        The noise of each component, in the image's units.
    mixing
        (components, components): a rotation after which the first holds most of the picture.
    excess
        For each rotated component, a factor on its variance, from noise that they have in common.
    strength
        A factor on the noise's standard deviation.
    grid_scale
        The size of the filters' grid in eighths of the image's, along rows and along columns. A
        coarser grid keeps that many eighths of the frequencies.
    frames
        The length of the series, or 1 if there is none.
    estimated
        Whether the noise was measured, so that a frame may turn out to have other noise than most.
    units
        Each component's offset and unit, where several blocks must share them.
    """

    profiles: tuple[NoiseProfile, ...]
    mixing: Array
    excess: Array
    strength: float = 1.0
    grid_scale: Shape = FULL_GRID
    frames: int = 1
    estimated: bool = True
    units: tuple[tuple[float, float], ...] = ()

    @property
    def is_gaussian(self) -> bool:
        """True if the noise is nearly white and the same at any intensity, unlike shot noise."""
        return all(
            len(profile.intensity) == 1 and max(profile.correlation) <= _WHITE_CORRELATION
            for profile in self.profiles
        )

    @property
    def repeats(self) -> float:
        """The factor by which the image was enlarged by repeating its lines, or 1."""
        return max(profile.repeats for profile in self.profiles)

    @property
    def lags(self) -> tuple[float, ...]:
        """The noise's correlation between frames that are 1, 2, … apart; () if there is none.

        It is that of the component whose correlation lasts longest.
        """
        return max((profile.lags for profile in self.profiles), key=len) if self.series else ()

    @property
    def has_floor(self) -> bool:
        """Whether the values are magnitudes, which noise raises."""
        return any(profile.coils for profile in self.profiles)

    @property
    def is_patchy(self) -> bool:
        """Whether the noise's level has to be measured from place to place."""
        return self.estimated and any(profile.patchy for profile in self.profiles)

    @property
    def grid(self) -> Whitener:
        """A `Whitener` for moving shapes and maps to the filters' grid, and back."""
        return Whitener(self.profiles[0], self.grid_scale)

    @property
    def series(self) -> bool:
        """Whether the blocks are of a series, and so are (components, frames, *axes)."""
        return self.frames > 1

    def keeps(self, kind: str) -> bool:
        """True if this `kind` of noise was detected and none of it is to be removed.

        `kind` is a key of `findings.KINDS`, such as "stripes".
        """
        findings = [f for profile in self.profiles for f in profile.findings if f.kind == kind]
        return bool(findings) and not any(finding.reason for finding in findings)

    def shape_on_grid(self, shape: Shape) -> Shape:
        """Return the shape that an array (..., rows, columns) has on the filters' grid."""
        return (*shape[:-2], *self.grid.shape(shape))

    def place_on_grid(self, origin: Shape) -> Shape:
        """Convert a position (..., row, column) from the image's pixels to the filters' grid."""
        plane = (at * n // 8 for at, n in zip(origin[-2:], self.grid_scale, strict=True))
        return (*origin[:-2], *plane)

    def spacing_on_grid(self, spacing: tuple[float, ...]) -> tuple[float, ...]:
        """Convert the distances between the image's pixels, along each axis, to the grid's."""
        plane = (8 * step / n for step, n in zip(spacing[-2:], self.grid_scale, strict=True))
        return (*spacing[:-2], *plane)

    def reach(self, halo: Shape) -> Shape:
        """Convert distances along each axis from the grid's pixels to the image's, rounding up."""
        return (
            *halo[:-2],
            *(-(-8 * h // n) for h, n in zip(halo[-2:], self.grid_scale, strict=True)),
        )
