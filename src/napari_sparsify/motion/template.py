"""A template with two layers: a specimen that moves, and what is fixed to the detector.

It is made from copies of the frames, which are downsampled and band-pass filtered.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..core.algebra import smoothstep, unit_rows
from ..core.slices import whole
from ..core.types import Array
from .copies import reduced
from .shifts import (
    LEAST_MATCH,
    chance_level,
    likeliest_path,
    padded_shape,
    peaks_of,
    phase_ramps,
    spectra_of,
)

_MOST_ROUNDS = 14
# In a copy's pixels: shifts have settled if a round changes them by less than this RMS.
_SETTLED = 0.02
# Shifts that a rim has held back grow slowly at first. So with a fixed layer, the change must also
# be under this share of their standard deviation.
_SETTLED_SHARE = 0.08
# The first template is made from this share of the frames.
_SEED_SHARE = 0.25
# With fewer frames, a fixed layer would hold so much of their noise that the rest seems to move.
_FEWEST_FOR_LAYERS = 14
# Where the frames hardly move, the two layers cannot be told apart. This regularisation then
# favours the specimen.
_RIDGE = 0.1
# A place holds something fixed if that has this share of the specimen's usual energy, beyond this
# many times what the noise leaves in a mean of the frames.
_FIXED_SHARE = 0.25
_FIXED_NOISE = 4.0
# In a copy's pixels: the standard deviation of the Gaussian over which energies are compared.
_ENERGY_BLUR = 3.0
# The shifts must blur away this share of an image's energy, to tell which places follow them.
_LEAST_BLUR = 2e-4
# A place goes from moving to wholly fixed between these values of two measures. One is the energy
# that registration blurs away there, over what it would take from a fixed image.
_BLURRED_SHARES = (0.0, 0.4)
# The other is the share of the place's energy that the unregistered mean holds.
_STEADY_SHARES = (0.4, 0.7)
# Fringes that run over a still specimen fill less than this share of the frequencies.
_FRINGES_SHARE = 0.13


@dataclass(frozen=True)
class Template:
    """What a sample of copies has in common, and what other frames are matched against.

    Attributes
    ----------
    members
        The numbers of the frames that it is made from, in rising order.
    shifts
        (members, axes): the shift of each of those, in a copy's pixels.
    fixed
        (channels, *axes): what stays with the detector, such as a rim, dust or a fixed pattern.
    registered
        The spectrum of the sum of the registered members, without the fixed layer.
    as_recorded
        The spectrum of the sum of the members as they are.
    """

    members: Array
    shifts: Array
    fixed: Array
    registered: Array
    as_recorded: Array

    def compared(self, recorded: Array, numbers: Array) -> tuple[Array, Array, Array]:
        """Match the frames with these `numbers` against the template.

        `recorded` is the `spectra_of` their copies. Returns the candidate shifts (frames, peaks,
        axes) and their matches (frames, peaks) as `peaks_of` does, and each frame's match with no
        correction, (frames,). A match is a correlation in standard deviations of what chance gives.
        """
        sides = self.fixed.shape[1:]
        moving = recorded - spectra_of(self.fixed[None]) if self.fixed.any() else recorded
        places = np.minimum(np.searchsorted(self.members, numbers), len(self.members) - 1)
        registered, as_recorded = self.registered[None], self.as_recorded[None]
        if (is_member := self.members[places] == numbers).any():
            # A member is taken out of the sums, or its noise would hold it where it is.
            in_sums = is_member.reshape(-1, *[1] * (moving.ndim - 1))
            registered = registered - moving * (in_sums * phase_ramps(self.shifts[places], sides))
            as_recorded = as_recorded - recorded * in_sums
        rows = (array.reshape(len(array), -1) for array in (recorded, as_recorded))
        unmoved = 2 * np.vecdot(*rows).real / np.prod(padded_shape(sides))
        shifts, matches = peaks_of(moving, registered, sides)
        return shifts, matches, unmoved / chance_level(recorded, as_recorded, sides)


def template_of(sample: Array, numbers: Array, *, two_layers: bool = True) -> Template:
    """Build the template of copies (frames, channels, *axes) with these rising frame `numbers`.

    It grows from the frames that are most alike, and lies at the median of the shifts. Unless
    `two_layers` is true, nothing is taken to be fixed. Frames that match it poorly are left out of
    its `members`. The fixed layer is also 0 if there are too few frames, or if all that moves is
    fringes.
    """
    sides, rows = sample.shape[2:], unit_rows(sample.reshape(len(sample), -1))
    alike, spectra = rows @ rows.T, spectra_of(sample)
    nearest = np.argsort(-alike, axis=1, kind="stable")[:, : max(int(_SEED_SHARE * len(rows)), 2)]
    seeds = np.sort(nearest[np.take_along_axis(alike, nearest, 1).sum(axis=1).argmax()])
    shifts: Array = np.zeros((len(seeds), len(sides)), np.float32)
    total = spectra[seeds].sum(axis=0)
    template = Template(numbers[seeds], shifts, 0 * sample[0], total, total)
    for _ in range(_MOST_ROUNDS):
        shifts, matches = likeliest_path(*template.compared(spectra, numbers)[:2], sides)
        placed = matches > max(LEAST_MATCH, np.quantile(matches, 0.75) / 2)
        if placed.sum() < 2:
            # Frames that are too dim to match a few others may still match the mean of all.
            shifts, placed = 0 * shifts, np.ones_like(placed)
        elif len(sample) == 2:
            # Each of two frames would move all the way to the other.
            shifts = (shifts + template.shifts) / 2
        shifts = shifts[placed] - np.median(shifts[placed], axis=0)
        before = template
        factors, recorded = phase_ramps(shifts, sides), spectra[placed].sum(axis=0)
        registered, blur = (spectra[placed] * factors).sum(axis=0), factors.mean(axis=0)
        fixed = 0 * sample[0]
        if two_layers and len(shifts) >= _FEWEST_FOR_LAYERS:
            fixed = _fixed_layer(
                sample[placed], recorded / len(shifts), registered / len(shifts), blur
            )
            registered -= len(shifts) * blur * spectra_of(fixed[None])[0]
        template = Template(numbers[placed], shifts, fixed, registered, recorded)
        is_same = np.array_equal(before.members, template.members)
        settled = min(_SETTLED, _SETTLED_SHARE * shifts.std() if fixed.any() else np.inf)
        if is_same and np.mean((shifts - before.shifts) ** 2) < settled**2:
            break
    power = np.abs(template.registered).astype(float) ** 2
    if template.fixed.any() and power.mean() ** 2 < _FRINGES_SHARE * np.mean(power**2):
        return template_of(sample, numbers, two_layers=False)
    return template


def _fixed_layer(copies: Array, recorded: Array, registered: Array, blur: Array) -> Array:
    """Return what stays with the detector in `copies`, as (channels, *axes).

    `recorded` and `registered` are the spectra of the copies' means before and after registration.
    `blur` is the mean of their `phase_ramps`: the filter that registration applies to a fixed
    image.
    """
    sides = copies.shape[2:]

    def picture(spectrum: Array) -> Array:
        """Invert `spectra_of` for one spectrum, to give (channels, *axes)."""
        padded = fft.irfftn(spectrum, padded_shape(sides), range(1, spectrum.ndim))
        return np.asarray(padded[:, *whole(sides)], np.float32)

    def local(energies: Array) -> Array:
        """Return the local mean of `energies`, which is never 0."""
        return reduced(energies, sides[-2:], _ENERGY_BLUR) + 1e-30

    expected = 1 - np.sum(np.abs(blur * recorded) ** 2) / (np.sum(np.abs(recorded) ** 2) + 1e-30)
    if not _LEAST_BLUR < expected < 1:
        return np.zeros(copies.shape[1:], np.float32)
    still, specimen = picture(recorded), picture(registered)
    energies = np.mean(copies**2, axis=0)
    least = _FIXED_SHARE * np.mean(specimen**2) + _FIXED_NOISE * energies.mean() / len(copies)
    # Least squares separates layers that overlap, but is slow to undo shifts that a rim has held
    # back. So places that are plainly fixed take the whole unregistered mean.
    fixed = picture((recorded - blur.conj() * registered) / (1 - np.abs(blur) ** 2 + _RIDGE))
    fixed *= smoothstep(local(fixed**2) / least, (0.5, 1.5))
    sharp = local(still**2)
    blurred = (sharp - local(specimen**2)) / (sharp + least) / expected
    is_fixed = smoothstep(blurred, _BLURRED_SHARES) * smoothstep(
        sharp / local(energies), _STEADY_SHARES
    )
    return np.asarray(fixed + (still - fixed) * is_fixed, np.float32)
