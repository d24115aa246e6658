"""An image's noise, for each channel and each set of slices that share it, and its file."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.algebra import root_mean_square
from ..core.figures import Drawable, draw_image, panels
from ..core.files import read_archive, reading, write_archive
from ..core.types import Array, PathLike
from .findings import KINDS, Finding
from .profile import NoiseProfile, Patterns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FILE_VERSION = 4


@dataclass(frozen=True, eq=False)
class NoiseGroup:
    """The noise that some slices of one channel share.

    `profiles` has one entry for each component: one for a grey image, three for colours, or two for
    real and imaginary parts. `signature` is a quick measurement of the same components, by which
    other slices are matched to this group. `channel` is the channel's index, from 0.
    """

    channel: int
    profiles: tuple[NoiseProfile, ...]
    signature: tuple[NoiseProfile, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Drawable):
    """An image's noise as `estimate_noise` measured it, in the image's units."""

    # There is at least one group for each channel, and more if its slices differ in their noise.
    # These are not the `KINDS` of noise, such as stripes, that `findings` and `without` speak of.
    kinds: tuple[NoiseGroup, ...]

    @property
    def channels(self) -> int:
        """The number of channels that the estimate covers."""
        return max(kind.channel for kind in self.kinds) + 1

    @property
    def profiles(self) -> tuple[NoiseProfile, ...]:
        """The `NoiseProfile` of each colour or complex part, for each channel and set of slices."""
        return tuple(profile for kind in self.kinds for profile in kind.profiles)

    @property
    def sigma(self) -> float | Array:
        """The noise's RMS standard deviation: one number, or one for each channel or colour.

        For a complex image, it is the root of the summed variances of the real and imaginary parts.
        """
        levels = []
        for channel in range(self.channels):
            sigmas = np.array(
                [[p.sigma for p in k.profiles] for k in self.kinds if k.channel == channel]
            )
            parts = [root_mean_square(part) for part in sigmas.T]
            levels += [math.hypot(*parts)] if len(parts) == 2 else parts
        return levels[0] if len(levels) == 1 else np.array(levels)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One finding for each kind of noise that was seen, with the removed ones first.

        A kind counts as removed if any profile removes it.
        """
        every = [finding for profile in self.profiles for finding in profile.findings]
        by_kind = [[finding for finding in every if finding.kind == kind] for kind in KINDS]
        chosen = [max(group, key=lambda f: bool(f.reason)) for group in by_kind if group]
        return tuple(sorted(chosen, key=lambda finding: not finding.reason))

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on what is removed beyond white and shot noise, and what may be noise but stays."""
        notes = []
        if (frames := max(len(profile.lags) for profile in self.profiles) + 1) > 1:
            notes.append(f"Removed noise that lasts for {frames} frames, as after a running mean.")
        if (coils := max(profile.coils for profile in self.profiles)) > 0:
            noun = "coils" if coils >= 1.5 else "coil"
            notes.append(f"Removed the magnitudes' noise floor, as of {coils:.0f} {noun}.")
        return (*notes, *(finding.note for finding in self.findings))

    def without(self, kinds: Collection[str]) -> Noise:
        """Return the estimate for a user who keeps these `kinds` of noise, such as "stripes"."""
        return Noise(
            tuple(
                replace(kind, profiles=tuple(profile.without(kinds) for profile in kind.profiles))
                for kind in self.kinds
            )
        )

    def __repr__(self) -> str:
        return f"Noise({self.describe()})"

    def describe(self) -> str:
        """Return one line with the noise's level, what it varies with, and its patterns."""
        levels = ", ".join(f"{level:.3g}" for level in np.atleast_1d(self.sigma))
        varies = any(len(profile.intensity) > 1 for profile in self.profiles)
        correlation = max(max(profile.correlation) for profile in self.profiles)
        parts = [f"σ {levels}", "varies with intensity" if varies else "even"]
        parts.append(f"correlation {correlation:.2f}" if correlation > 0 else "white")
        if any(profile.patchy for profile in self.profiles):
            parts[1] = "varies with intensity and position" if varies else "varies with position"
        if photon := max(profile.photon for profile in self.profiles):
            parts.append(f"lone photons of about {photon:.2g}")
        if any(profile.repeats > 1 for profile in self.profiles):
            parts.append("in repeated pixels")
        patterns = [(p.patterns + p.still_patterns).describe() for p in self.profiles]
        parts += sorted(patterns, key=len)[-1]
        if lag := max(len(profile.lags) for profile in self.profiles):
            parts.append(f"shared by {lag + 1} frames")
        if fixed := [
            profile.fixed.mean() for profile in self.profiles if profile.fixed is not None
        ]:
            parts.append(f"with a fixed pattern of {max(fixed):.2g}")
        return ", ".join(parts)

    def summary(self) -> dict[str, Any]:
        """Return the level, curves and notes as values that JSON can hold, for a saved result.

        The keys are "sigma", "notes" and "curves". That has a dictionary for each of `profiles`,
        with its "channel" and some attributes of the `NoiseProfile`, of which "patterns" are given
        as phrases.
        """
        curves = [
            {
                "channel": kind.channel,
                "intensity": p.intensity.tolist(),
                "deviation": p.deviation.tolist(),
                "correlation": list(p.correlation),
                "lags": list(p.lags),
                "fixed": np.asarray(p.fixed).tolist(),
                "patterns": (p.patterns + p.still_patterns).describe(),
                "patchy": p.patchy,
                "photon": p.photon,
                "coils": p.coils,
            }
            for kind in self.kinds
            for p in kind.profiles
        ]
        return {
            "sigma": np.asarray(self.sigma).tolist(),
            "curves": curves,
            "notes": list(self.notes),
        }

    def legend(self, channels: Sequence[str] = ()) -> list[str]:
        """Return a label for each of `profiles`, with its channel and its gain or else its σ.

        `channels` are the channels' names. For shot noise, the gain is the size of one photon.
        """
        parts = {1: [""], 2: ["real", "imaginary"], 3: ["red", "green", "blue"]}
        entries = []
        for kind in self.kinds:
            name = "".join(channels[kind.channel : kind.channel + 1]) or f"channel {kind.channel}"
            for part, profile in zip(parts[len(kind.profiles)], kind.profiles, strict=True):
                level = f"gain {profile.gain:.2g}" if profile.gain else f"σ {profile.sigma:.3g}"
                label = f"{name} {part}".strip() if self.channels > 1 else part
                entries.append(f"{label}: {level}" if label else level)
        return entries

    def draw_curves(self, axes: Axes) -> None:
        """Draw each profile's standard deviation against intensity on Matplotlib `axes`."""
        for number, (profile, label) in enumerate(zip(self.profiles, self.legend(), strict=True)):
            if len(profile.intensity) > 1:
                axes.plot(profile.intensity, profile.deviation, f"C{number}.-", label=label)
            else:
                axes.axhline(profile.sigma, color=f"C{number}", label=label)
        axes.legend()
        axes.set(xlabel="Intensity", ylabel="Noise σ")
        axes.set_ylim(0, 1.1 * max(profile.deviation.max() for profile in self.profiles) or 1)

    def plot(self) -> Figure:
        """Return a figure of the noise against intensity, and of the first profile's spectrum."""
        figure, axes = panels(2, repr(self))
        self.draw_curves(axes[0])
        power = np.log2(self.profiles[0].power(16, 16))
        draw_image(axes[1], power, "log₂ power; zero frequency at top left", (-4, 4), "RdBu_r")
        return figure

    def save(self, path: PathLike) -> None:
        """Write the estimate to one .npz file, atomically. `load_noise` reads it."""
        write_archive(path, "noise estimate", FILE_VERSION, {"groups": self.as_lists()}, {})

    def as_lists(self) -> list[dict[str, Any]]:
        """Return the whole estimate as lists and dictionaries, as its file stores it.

        There is a dictionary for each `NoiseGroup`, whose keys are the names of its attributes.
        """

        def plain(profile: NoiseProfile) -> dict[str, Any]:
            fields = asdict(profile).items()
            return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in fields}

        return [
            {
                "channel": kind.channel,
                "profiles": list(map(plain, kind.profiles)),
                "signature": list(map(plain, kind.signature)),
            }
            for kind in self.kinds
        ]


def _read_patterns(fields: dict[str, Any] | None) -> Patterns:
    """Return the `Patterns` that have these `fields` in a file. An older file may have none."""
    if fields is None:
        return Patterns()
    waves = np.array(fields["waves"], float).reshape(-1, 3).tolist()
    size, width = map(float, fields.get("bands", (0, 0)))
    lines = float(fields["rows"]), float(fields["columns"])
    return Patterns(*lines, tuple(map(tuple, waves)), (size, width))


def _read_profile(fields: dict[str, Any]) -> NoiseProfile:
    """Return the profile that has these `fields` in a file of any version."""
    intensity, deviation = np.array([fields["intensity"], fields["deviation"]], float)
    profile = NoiseProfile(
        float(fields["sigma"]),
        intensity,
        deviation,
        spectrum=None if fields["spectrum"] is None else np.array(fields["spectrum"], float),
        lags=tuple(map(float, fields.get("lags", ()))),
        fixed=fields.get("fixed") and np.array([fields["fixed"], deviation], float)[0],
        patterns=_read_patterns(fields.get("patterns")),
        still_patterns=_read_patterns(fields.get("still_patterns")),
        patchy=bool(fields.get("patchy")),
        photon=float(fields.get("photon", 0)),
        repeats=float(fields.get("repeats", 1)),
        coils=float(fields.get("coils", 0)),
    )
    if "findings" in fields:
        return profile.noting(*(Finding(**finding) for finding in fields["findings"]))
    # Before version 3, all that was seen was removed, and no reason was recorded.
    has = {
        "grain": profile.spectrum is not None,
        "stripes": profile.patterns.rows or profile.patterns.columns,
        "ripple": profile.patterns.waves,
        "fixed_pattern": profile.fixed is not None,
    }
    return profile.noting(*(Finding(k, "the saved estimate has that") for k in has if has[k]))


def load_noise(path: PathLike) -> Noise:
    """Read a noise estimate from a file that `Noise.save` wrote."""
    path = Path(path).expanduser()
    with reading(path, "a noise estimate"):
        header, _ = read_archive(path, "noise estimate", FILE_VERSION)
        return Noise(
            tuple(
                NoiseGroup(
                    int(kind["channel"]),
                    tuple(map(_read_profile, kind["profiles"])),
                    tuple(map(_read_profile, kind["signature"])),
                )
                for kind in header["groups"]
            )
        )
