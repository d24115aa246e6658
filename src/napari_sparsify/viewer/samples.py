"""Sample data that needs no network: made from images that scikit-image and matplotlib ship."""

import gzip
from pathlib import Path

import matplotlib
import numpy as np
from skimage import data

from ..core.types import Array
from ..mri.fourier import to_kspace
from ..mri.sampling import sampling_mask
from ..mri.scan import Scan
from ..series.simulation import firing_neurons
from .atoms import introduce_soon
from .layers import Origin, Spec
from .presentation import present


def _pair(name: str, noise: str, clean: Array, noisy: Array) -> list[Spec]:
    """Describe a hidden layer of `clean` and a visible one of `noisy`, with the same limits.

    `name` begins both layers' names, and `noise` says in the second what was simulated.
    """
    limits = {"contrast_limits": (0, float(clean.max()))}
    return [
        (clean, {"name": f"{name} (clean)", "visible": False, **limits}, "image"),
        (noisy, {"name": f"{name} (simulated {noise})", **limits}, "image"),
    ]


def tissue() -> list[Spec]:
    """Return colon glands, inverted to look like fluorescence, at up to 30 photons a pixel."""
    clean = (255 - data.immunohistochemistry().mean(axis=-1, dtype=np.float32)) * (30 / 255)
    return _pair(
        "tissue", "shot noise", clean, np.random.default_rng(0).poisson(clean).astype(np.uint16)
    )


def neurons() -> list[Spec]:
    """Return a calcium movie that shakes, at a few photons a pixel, with a label for each cell."""
    clean, noisy, cells = firing_neurons(shake=2)
    axes = {"axis_labels": ("t", "y", "x")}
    movies = [
        (movie, {**keywords, **axes}, kind)
        for movie, keywords, kind in _pair("neurons", "movie", clean, noisy)
    ]
    return [(cells, {"name": "neurons (cells)", "visible": False}, "labels"), *movies]


def camera() -> list[Spec]:
    """Return scikit-image's cameraman, with white noise of standard deviation 20."""
    clean = data.camera()
    noisy = np.random.default_rng(0).normal(clean, 20).astype(np.float32)
    return _pair("camera", "white noise", clean, noisy)


def head_slice() -> Array:
    """Return the real MRI slice of 256×256 pixels that matplotlib ships."""
    with gzip.open(Path(matplotlib.get_data_path(), "sample_data", "s1045.ima.gz")) as file:
        return np.frombuffer(file.read(), ">u2").reshape(256, 256)


def head() -> list[Spec]:
    """Return a real MRI slice, whose k-space is simulated and undersampled fourfold."""
    scan = Scan.from_image(head_slice()).undersample(sampling_mask((256, 256), acceleration=4))
    return introduce_soon(present(scan, Origin("head (simulated k-space)")))


def echoes() -> list[Spec]:
    """Return the `head` slice as eight simulated echoes, each with another sixth of the lines."""
    image = head_slice().reshape(128, 2, 128, 2).mean(axis=(1, 3))
    y, x = np.ogrid[-1:1:128j, -1:1:128j]
    # From one echo to the next, dark tissue decays faster, and a smooth field turns the phase.
    rate = 0.3 - 0.25 * image / image.max() + 0.6j * (x * y + y**2)
    kspace = to_kspace(image * np.exp(-rate * np.arange(8)[:, None, None])).astype(np.complex64)
    full = Scan.from_array(kspace, np.ones((128, 128)), axes=("echo", "y", "x"))
    masks = sampling_mask((128, 128), "lines", acceleration=6, frames=8)
    return introduce_soon(present(full.undersample(masks), Origin("echoes (simulated k-space)")))
