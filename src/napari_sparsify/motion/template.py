"""What a sample of copies shares: a specimen that moves, and what is fixed to the detector."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..core.algebra import smoothstep, unit_rows
from ..core.slices import whole
from ..core.types import Array
from .copies import reduced
from .shifts import PLACED, chance_of, grid_of, likeliest_path, peaks_of, spectra_of, turns

_ROUNDS = 14
# Shifts have settled if a round changes them by less than this RMS in a copy's pixels. Those that a
# rim lets go of grow slowly at first, so with a fixed layer it is also a share of their size.
_SETTLED, _SETTLED_SHARE = 0.02, 0.08
# The first template is made from this share of the frames.
_SEEDS = 0.25
# With fewer frames, a fixed layer would hold so much of their noise that the rest seems to move.
_FEWEST_FOR_LAYERS = 14
# Where the frames hardly move, the two layers cannot be told apart, and this favours the specimen.
_RIDGE = 0.1
# A place holds something fixed if that has this share of the specimen's usual energy, beyond this
# many times what the noise leaves in a mean of the frames.
_FIXED_SHARE = 0.25
_FIXED_NOISE = 4.0
# In a copy's pixels: the Gaussian over which energies are compared.
_PLACE = 3.0
# The shifts must blur this share of a picture's energy to tell which places follow them.
_LEAST_BLUR = 2e-4
# A place is all fixed as undoing the shifts blurs it by these shares of what they would, and as its
# unregistered mean holds these shares of its energy.
_BLURRED = (0.0, 0.4)
_STEADY = (0.4, 0.7)
# Fringes that run over a still specimen fill less than this share of the frequencies.
_FRINGES = 0.13


@dataclass(frozen=True)
class Template:
    """All is in the copies' pixels.

    Attributes
    ----------
    members, shifts
        The numbers of the frames that it is made from, and where each lies.
    fixed
        (channels, *axes): what stays with the detector, such as a rim, dust or a fixed pattern.
    at_rest, as_recorded
        The spectra of the members' sums: registered and without that, and as they are.
    """

    members: Array
    shifts: Array
    fixed: Array
    at_rest: Array
    as_recorded: Array

    def compared(self, recorded: Array, numbers: Array) -> tuple[Array, Array, Array]:
        """From frames' spectra: their `peaks_of`, and each one's match with no correction."""
        sides = self.fixed.shape[1:]
        moving = recorded - spectra_of(self.fixed[None]) if self.fixed.any() else recorded
        places = np.minimum(np.searchsorted(self.members, numbers), len(self.members) - 1)
        at_rest, as_recorded = self.at_rest[None], self.as_recorded[None]
        if (is_member := self.members[places] == numbers).any():
            # A frame's own noise would hold it where it is.
            own = is_member.reshape(-1, *[1] * (moving.ndim - 1))
            at_rest = at_rest - moving * (own * turns(self.shifts[places], sides))
            as_recorded = as_recorded - recorded * own
        rows = (array.reshape(len(array), -1) for array in (recorded, as_recorded))
        unmoved = 2 * np.vecdot(*rows).real / np.prod(grid_of(sides))
        return *peaks_of(moving, at_rest, sides), unmoved / chance_of(recorded, as_recorded, sides)


def template_of(sample: Array, numbers: Array, *, two_layers: bool = True) -> Template:
    """For copies (frames, channels, *axes) with these rising frame `numbers`.

    It grows from the frames that are most alike, and rests at the median of the shifts. Without
    `two_layers`, nothing is taken to be fixed.
    """
    sides, rows = sample.shape[2:], unit_rows(sample.reshape(len(sample), -1))
    alike, spectra = rows @ rows.T, spectra_of(sample)
    nearest = np.argsort(-alike, axis=1, kind="stable")[:, : max(int(_SEEDS * len(rows)), 2)]
    seeds = np.sort(nearest[np.take_along_axis(alike, nearest, 1).sum(axis=1).argmax()])
    shifts: Array = np.zeros((len(seeds), len(sides)), np.float32)
    total = spectra[seeds].sum(axis=0)
    template = Template(numbers[seeds], shifts, 0 * sample[0], total, total)
    for _ in range(_ROUNDS):
        shifts, matches = likeliest_path(*template.compared(spectra, numbers)[:2], sides)
        placed = matches > max(PLACED, np.quantile(matches, 0.75) / 2)
        if placed.sum() < 2:
            # Frames that are too dim to match a few others may still match the mean of all.
            shifts, placed = 0 * shifts, np.ones_like(placed)
        elif len(sample) == 2:
            # Each would move all the way to the other.
            shifts = (shifts + template.shifts) / 2
        shifts, before = shifts[placed] - np.median(shifts[placed], axis=0), template
        factors, recorded = turns(shifts, sides), spectra[placed].sum(axis=0)
        at_rest, blur = (spectra[placed] * factors).sum(axis=0), factors.mean(axis=0)
        fixed = 0 * sample[0]
        if two_layers and len(shifts) >= _FEWEST_FOR_LAYERS:
            fixed = _fixed_in(sample[placed], recorded / len(shifts), at_rest / len(shifts), blur)
            at_rest -= len(shifts) * blur * spectra_of(fixed[None])[0]
        template = Template(numbers[placed], shifts, fixed, at_rest, recorded)
        is_same = np.array_equal(before.members, template.members)
        settled = min(_SETTLED, _SETTLED_SHARE * shifts.std() if fixed.any() else np.inf)
        if is_same and np.mean((shifts - before.shifts) ** 2) < settled**2:
            break
    power = np.abs(template.at_rest).astype(float) ** 2
    if template.fixed.any() and power.mean() ** 2 < _FRINGES * np.mean(power**2):
        return template_of(sample, numbers, two_layers=False)
    return template


def _fixed_in(copies: Array, recorded: Array, at_rest: Array, blur: Array) -> Array:
    """From the spectra of the copies' means, and the `blur` that their shifts amount to."""
    sides = copies.shape[2:]

    def picture(spectrum: Array) -> Array:
        padded = fft.irfftn(spectrum, grid_of(sides), range(1, spectrum.ndim))
        return np.asarray(padded[:, *whole(sides)], np.float32)

    def local(energies: Array) -> Array:
        return reduced(energies, sides[-2:], _PLACE) + 1e-30

    expected = 1 - np.sum(np.abs(blur * recorded) ** 2) / (np.sum(np.abs(recorded) ** 2) + 1e-30)
    if not _LEAST_BLUR < expected < 1:
        return np.zeros(copies.shape[1:], np.float32)
    still, specimen, energies = picture(recorded), picture(at_rest), np.mean(copies**2, axis=0)
    least = _FIXED_SHARE * np.mean(specimen**2) + _FIXED_NOISE * energies.mean() / len(copies)
    # Least squares parts layers that overlap, but is slow to undo shifts that a rim has held back.
    fixed = picture((recorded - blur.conj() * at_rest) / (1 - np.abs(blur) ** 2 + _RIDGE))
    fixed *= smoothstep(local(fixed**2) / least, (0.5, 1.5))
    sharp = local(still**2)
    blurred = (sharp - local(specimen**2)) / (sharp + least) / expected
    is_fixed = smoothstep(blurred, _BLURRED) * smoothstep(sharp / local(energies), _STEADY)
    return np.asarray(fixed + (still - fixed) * is_fixed, np.float32)
