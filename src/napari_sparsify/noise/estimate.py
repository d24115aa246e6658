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
class NoiseKind:
    """The noise that some slices of one channel share.

    `profiles` has one entry for each colour, or for the real and imaginary parts. `signature`
    is the quick measurement by which other slices are matched to it.
    """

    channel: int
    profiles: tuple[NoiseProfile, ...]
    signature: tuple[NoiseProfile, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Drawable):
    """What `estimate_noise` found, in the image's units."""

    kinds: tuple[NoiseKind, ...]

    @property
    def channels(self) -> int:
        return max(kind.channel for kind in self.kinds) + 1

    @property
    def profiles(self) -> tuple[NoiseProfile, ...]:
        return tuple(profile for kind in self.kinds for profile in kind.profiles)

    @property
    def sigma(self) -> float | Array:
        """The noise's root mean square: one number, or one for each channel or colour."""
        levels = []
        for channel in range(self.channels):
            own = np.array(
                [[p.sigma for p in k.profiles] for k in self.kinds if k.channel == channel]
            )
            parts = [root_mean_square(part) for part in own.T]
            levels += [math.hypot(*parts)] if len(parts) == 2 else parts
        return levels[0] if len(levels) == 1 else np.array(levels)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One for each kind that is removed anywhere, and then one for each that is only kept."""
        found = [finding for profile in self.profiles for finding in profile.findings]
        each = [[own for own in found if own.kind == kind] for kind in KINDS]
        chosen = [max(own, key=lambda finding: bool(finding.reason)) for own in each if own]
        return tuple(sorted(chosen, key=lambda finding: not finding.reason))

    @property
    def notes(self) -> tuple[str, ...]:
        """What goes beyond white and shot noise, and what stays though it may be noise."""
        frames = max(len(profile.lags) for profile in self.profiles) + 1
        lasting = f"Removed noise that lasts for {frames} frames, as after a running mean."
        coils = max(profile.coils for profile in self.profiles)
        floor = (
            f"Removed the magnitudes' noise floor, as of {coils:.0f} coil{'s' * (coils >= 1.5)}."
        )
        return (*[lasting] * (frames > 1), *[floor] * (coils > 0), *(f.note for f in self.findings))

    def without(self, kinds: Collection[str]) -> Noise:
        return Noise(
            tuple(
                replace(kind, profiles=tuple(own.without(kinds) for own in kind.profiles))
                for kind in self.kinds
            )
        )

    def __repr__(self) -> str:
        return f"Noise({self.describe()})"

    def describe(self) -> str:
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
        patterns = [(own.patterns + own.still_patterns).describe() for own in self.profiles]
        parts += sorted(patterns, key=len)[-1]
        if lag := max(len(profile.lags) for profile in self.profiles):
            parts.append(f"shared by {lag + 1} frames")
        if fixed := [
            profile.fixed.mean() for profile in self.profiles if profile.fixed is not None
        ]:
            parts.append(f"with a fixed pattern of {max(fixed):.2g}")
        return ", ".join(parts)

    def summary(self) -> dict[str, Any]:
        """Plain values, for a saved result."""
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
        """For each profile: whose it is, and its gain, which for shot noise is a photon's size."""
        parts = {1: [""], 2: ["real", "imaginary"], 3: ["red", "green", "blue"]}
        entries = []
        for kind in self.kinds:
            name = "".join(channels[kind.channel : kind.channel + 1]) or f"channel {kind.channel}"
            for part, profile in zip(parts[len(kind.profiles)], kind.profiles, strict=True):
                level = f"gain {profile.gain:.2g}" if profile.gain else f"σ {profile.sigma:.3g}"
                whose = f"{name * (self.channels > 1)} {part}".strip()
                entries.append(f"{whose}: {level}" if whose else level)
        return entries

    def draw_curves(self, axes: Axes) -> None:
        for number, (profile, label) in enumerate(zip(self.profiles, self.legend(), strict=True)):
            if len(profile.intensity) > 1:
                axes.plot(profile.intensity, profile.deviation, f"C{number}.-", label=label)
            else:
                axes.axhline(profile.sigma, color=f"C{number}", label=label)
        axes.legend()
        axes.set(xlabel="Intensity", ylabel="Noise σ")
        axes.set_ylim(0, 1.1 * max(profile.deviation.max() for profile in self.profiles) or 1)

    def plot(self) -> Figure:
        figure, axes = panels(2, repr(self))
        self.draw_curves(axes[0])
        power = np.log2(self.profiles[0].power(16, 16))
        draw_image(axes[1], power, "log₂ power; zero frequency at top left", (-4, 4), "RdBu_r")
        return figure

    def save(self, path: PathLike) -> None:
        """Write one .npz file, atomically, for `load_noise`."""
        write_archive(path, "noise estimate", FILE_VERSION, {"groups": self.as_lists()}, {})

    def as_lists(self) -> list[dict[str, Any]]:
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


def _patterns(fields: dict[str, Any] | None) -> Patterns:
    if fields is None:
        return Patterns()
    waves = np.array(fields["waves"], float).reshape(-1, 3).tolist()
    size, width = map(float, fields.get("bands", (0, 0)))
    lines = float(fields["rows"]), float(fields["columns"])
    return Patterns(*lines, tuple(map(tuple, waves)), (size, width))


def _profile(fields: dict[str, Any]) -> NoiseProfile:
    """From a file of any version."""
    intensity, deviation = np.array([fields["intensity"], fields["deviation"]], float)
    profile = NoiseProfile(
        float(fields["sigma"]),
        intensity,
        deviation,
        spectrum=None if fields["spectrum"] is None else np.array(fields["spectrum"], float),
        lags=tuple(map(float, fields.get("lags", ()))),
        fixed=fields.get("fixed") and np.array([fields["fixed"], deviation], float)[0],
        patterns=_patterns(fields.get("patterns")),
        still_patterns=_patterns(fields.get("still_patterns")),
        patchy=bool(fields.get("patchy")),
        photon=float(fields.get("photon", 0)),
        repeats=float(fields.get("repeats", 1)),
        coils=float(fields.get("coils", 0)),
    )
    if "findings" in fields:
        return profile.noting(*(Finding(**own) for own in fields["findings"]))
    # Before version 3, all that was seen was removed, and no reason was recorded.
    has = {
        "grain": profile.spectrum is not None,
        "stripes": profile.patterns.rows or profile.patterns.columns,
        "ripple": profile.patterns.waves,
        "fixed_pattern": profile.fixed is not None,
    }
    return profile.noting(*(Finding(k, "the saved estimate has that") for k in has if has[k]))


def load_noise(path: PathLike) -> Noise:
    """Read a file written by `Noise.save`."""

    path = Path(path).expanduser()
    with reading(path, "a noise estimate"):
        header, _ = read_archive(path, "noise estimate", FILE_VERSION)
        return Noise(
            tuple(
                NoiseKind(
                    int(kind["channel"]),
                    tuple(map(_profile, kind["profiles"])),
                    tuple(map(_profile, kind["signature"])),
                )
                for kind in header["groups"]
            )
        )
