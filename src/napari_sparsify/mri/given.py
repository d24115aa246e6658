"""What a user can add to a scan that lacks it: a calibration scan, a noise scan and times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..core.algebra import double, gram_matrix
from ..core.arrays import as_source, load
from ..core.errors import InputError
from ..core.files import reading
from ..core.types import Array
from ..io.cfl import as_pair, read_cfl
from .fourier import resize
from .naming import is_echo, is_series
from .scan import Scan

# By the axis's name: its key in BIDS, and the seconds in the keyword's unit.
_TIMES = {
    "echo": ("EchoTime", 1e-3),
    "inversion": ("InversionTime", 1e-3),
    "frame": ("VolumeTiming", 1.0),
}


def with_given(
    scan: Scan,
    names: Sequence[str],
    series: Sequence[str],
    calibration: Any,
    noise: Any,
    times: Mapping[str, Any],
) -> Scan:
    """With those keywords of `reconstruct` that are not None.

    `names` are the axes of the k-space as the user has it, and `series` those that the user chose.
    `times` are by "echo", "inversion" and "frame".
    """
    if calibration is not None:
        values = _complex(calibration, "calibration_scan", scan)
        scan = replace(scan, calibration=_calibration(values, scan, names))
    if noise is not None:
        scan = replace(
            scan, noise_covariance=_covariance(_complex(noise, "noise_scan", scan), scan, names)
        )
    for kind, values in times.items():
        if values is not None:
            kept = tuple(note for note in scan.notes if not note.startswith(of_the_file(kind)))
            scan = with_times_of(replace(scan, notes=kept), kind, values, series)
    return scan


def of_the_file(kind: str) -> str:
    """How a note on a file's "echo" or "inversion" times begins."""
    return f"The file's {kind} times"


def _complex(given: Any, keyword: str, scan: Scan) -> Array:
    if scan.coils == 1:
        raise InputError(f"{keyword} needs k-space with several coils. Pass coil_axis.")
    if isinstance(given, str | PathLike):
        with reading(path := as_pair(Path(given).expanduser()), keyword):
            given = np.load(path) if path.suffix.lower() == ".npy" else read_cfl(path).squeeze()
    values = np.asarray(load(as_source(given.data if isinstance(given, Scan) else given, keyword)))
    if values.dtype.kind != "c" or not np.isfinite(values).all() or not values.any():
        raise InputError(f"{keyword} must be complex and finite, and not all zero.")
    return values


def _calibration(values: Array, scan: Scan, names: Sequence[str]) -> Array:
    """With the axes of the scan's data, and zero-padded to its grid."""
    if scan.trajectory is not None:
        raise InputError("A radial or spiral scan calibrates itself. Leave calibration_scan out.")
    inner = scan.axes[len(scan.batch) :]
    given = names if values.ndim == len(names) else [name for name in names if name in inner]
    sizes = dict(zip(given, values.shape, strict=False))
    shape = [sizes.get(name, 1) for name in scan.axes]
    fits = all(size in (1, axis.size) for size, axis in zip(shape, scan.batch, strict=False))
    if (
        len(given) != values.ndim
        or np.prod(shape) != values.size
        or not fits
        or sizes["coil"] != scan.coils
    ):
        raise InputError(
            f"calibration_scan has shape {values.shape}. It needs the axes {tuple(names)} in that "
            f"order, or only the coils and the encoded ones, with {scan.coils} coils."
        )
    order = sorted(range(len(given)), key=lambda axis: (*scan.axes, given[axis]).index(given[axis]))
    return resize(values.transpose(order).reshape(shape), scan.encoded_shape)


def _covariance(values: Array, scan: Scan, names: Sequence[str]) -> Array:
    """Between the coils, which lie where the k-space has them if several axes have their number."""
    fitting = [axis for axis, size in enumerate(values.shape) if size == scan.coils]
    usual = names.index("coil") if values.ndim == len(names) else None
    if (
        not fitting
        or values.size < 10 * scan.coils**2
        or (len(fitting) > 1 and usual not in fitting)
    ):
        raise InputError(
            f"noise_scan has shape {values.shape}. It needs one axis of {scan.coils} coils, and at "
            f"least {10 * scan.coils} samples of each."
        )
    samples = np.moveaxis(double(values), usual if usual in fitting else fitting[0], -1)
    return gram_matrix(samples.reshape(-1, scan.coils)) / (values.size / scan.coils)


def with_times_of(scan: Scan, kind: str, given: Any, series: Sequence[str] = ()) -> Scan:
    """With echo or inversion times in ms, or frame times in seconds, on the axis that they fit.

    That is one of their length; of several, the one that is named so, or is among the `series`.
    An axis whose name was only assumed gets theirs, the `kind`.
    """
    key, unit = _TIMES[kind]
    try:
        times = np.array(given, float).ravel() * unit
    except (TypeError, ValueError):
        times = np.array([np.nan])
    is_step = kind == "frame" and len(times) == 1
    if not np.isfinite(times).all() or (times < 0).any() or (is_step and not times[0]):
        raise InputError(f"{kind}_times must be numbers that are not negative, not {given!r}.")
    if kind == "echo" and len(times) == 1 and not any(map(is_echo, scan.batch_axes)):
        return replace(scan, acquisition={**scan.acquisition, key: round(float(times[0]), 9)})
    ranks = {
        place: (axis.name in series, is_series(axis), is_echo(axis.name) == (kind != "frame"))
        for place, axis in enumerate(scan.batch)
        if (is_step or axis.size == len(times))
        and (axis.assumed or axis.role == "series" or axis.name in series)
    }
    best = [place for place, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        sizes = {axis.name: axis.size for axis in scan.batch}
        raise InputError(
            f"{kind}_times fit {'several' if best else 'none'} of the series among {sizes}. "
            "Give one time for each image, and name that axis with axis_names=."
        )
    if (axis := scan.batch[best[0]]).assumed and kind not in scan.batch_axes:
        scan = replace(scan, geometry=scan.geometry.changed(best[0], name=kind))
    times = times[0] * np.arange(axis.size) if is_step else times
    return scan.with_times(scan.batch_axes[best[0]], key, times)
