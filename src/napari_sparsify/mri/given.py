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
from ..io.cfl import read_cfl, with_cfl_ending
from .formats.reader import read_kspace
from .fourier import corner_axes, resize
from .scan import Scan
from .times import with_given_times


def with_given(
    scan: Scan,
    names: Sequence[str],
    series: Sequence[str],
    calibration: Any,
    noise: Any,
    times: Mapping[str, Any],
) -> Scan:
    """Return the `scan` with the user's calibration scan, noise scan and times, where not None.

    `calibration` and `noise` are `reconstruct`'s `calibration_scan` and `noise_scan`. `times` has
    the keys "echo" and "inversion", in ms, and "frame", in seconds. `names` are the axes of the
    k-space as the user has it, and `series` those that the user chose as series.
    """
    if calibration is not None:
        calibration = _read(calibration, "calibration_scan", scan)
        scan = replace(scan, calibration=_calibration(calibration, scan, names))
    if noise is not None:
        samples = _complex(_read(noise, "noise_scan", scan), "noise_scan")
        scan = replace(scan, noise_covariance=_covariance(samples, scan, names))
    for kind, values in times.items():
        if values is not None:
            scan = with_given_times(scan, kind, values, series)
    return scan


def _read(given: Any, keyword: str, scan: Scan) -> Any:
    """Load the value of a `keyword` if it is a path, and otherwise return it as it is.

    `keyword` is "calibration_scan" or "noise_scan". A .npy file gives an array. Any other file is
    read as a BART array for noise, and as a `Scan` for calibration. A `scan` with one coil is
    refused.
    """
    if scan.coils == 1:
        raise InputError(f"{keyword} needs k-space with several coils. Pass coil_axis.")
    if not isinstance(given, str | PathLike):
        return given
    with reading(path := with_cfl_ending(Path(given).expanduser()), keyword):
        if path.suffix.lower() == ".npy":
            return np.load(path)
        if keyword == "noise_scan":
            return read_cfl(path).squeeze()
    return read_kspace(path)


def _complex(given: Any, keyword: str) -> Array:
    """Load an array or a `Scan`'s data, and refuse it unless it is complex, finite and not zero."""
    values = np.asarray(load(as_source(given.data if isinstance(given, Scan) else given, keyword)))
    if values.dtype.kind != "c" or not np.isfinite(values).all() or not values.any():
        raise InputError(f"{keyword} must be complex and finite, and not all zero.")
    return values


def _axes_of(values: Array, scan: Scan, names: Sequence[str]) -> list[str]:
    """Name the axes of a bare calibration array: the k-space's, but its coils may lie elsewhere."""
    inner = scan.axes[len(scan.batch) :]
    axes = [name for name in names if name in inner or values.ndim == len(names)]
    if values.shape.count(scan.coils) == 1:
        axes.remove("coil")
        axes.insert(values.shape.index(scan.coils), "coil")
    return axes


def _calibration(given: Any, scan: Scan, names: Sequence[str]) -> Array:
    """Return the `given` calibration scan with the axes of the scan's data, resized to its grid."""
    if scan.trajectory is not None:
        raise InputError("A radial or spiral scan calibrates itself. Leave calibration_scan out.")
    values = _complex(given, "calibration_scan")
    axes = given.axes if isinstance(given, Scan) else _axes_of(values, scan, names)
    sizes = dict(zip(axes, values.shape, strict=False))
    shape = [sizes.get(name, 1) for name in scan.axes]
    fits = all(size in (1, axis.size) for size, axis in zip(shape, scan.batch, strict=False))
    if (
        len(axes) != values.ndim
        or np.prod(shape) != values.size
        or not fits
        or sizes.get("coil") != scan.coils
    ):
        raise InputError(
            f"calibration_scan has shape {values.shape}. It needs the axes {tuple(names)} in that "
            f"order, or only the coils and the encoded ones, with {scan.coils} coils."
        )
    order = sorted(range(len(axes)), key=lambda axis: (*scan.axes, axes[axis]).index(axes[axis]))
    values = values.transpose(order).reshape(shape)
    if corner_axes(values, range(-len(scan.encoded_shape), 0)):
        raise InputError(
            "calibration_scan has its centre at the edge. Apply np.fft.fftshift to it first."
        )
    return resize(values, scan.encoded_shape)


def _covariance(values: Array, scan: Scan, names: Sequence[str]) -> Array:
    """Return the (coils, coils) covariance of a noise scan.

    Its coil axis is the one that is as long as there are coils. If several are, it is the one where
    the k-space has its coils.
    """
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
