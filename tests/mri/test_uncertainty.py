"""A reconstruction's own estimate of its error."""

import numpy as np
import pytest
from scenes import coil_kspace, complex_normal, phantom, picture, rms

import napari_sparsify as nsp
from napari_sparsify.mri.fourier import to_kspace

BODY = phantom(96, 96) * picture(96) / 100


def is_near(result, truth, factor=1.6):
    return 1 / factor < rms(result.uncertainty) / rms(result.rss - np.abs(truth)) < factor


@pytest.mark.parametrize("pattern", ["random", "lines"])
@pytest.mark.parametrize("coils", [1, 4])
def test_it_has_the_size_of_the_true_error(pattern, coils):
    kspace = coil_kspace(BODY, coils) if coils > 1 else to_kspace(BODY)[None]
    kspace = kspace + 0.005 * complex_normal(kspace.shape)
    mask = nsp.sampling_mask((96, 96), pattern, acceleration=3)
    result = nsp.reconstruct(kspace, mask, coil_axis=0, method="dct")
    assert result.uncertainty.shape == result.image.shape and is_near(result, BODY)


def test_a_full_scan_has_only_its_noise():
    body = 1 + 0 * BODY
    kspace = to_kspace(body) + 0.05 * complex_normal((96, 96))
    assert is_near(nsp.reconstruct(kspace), body, 1.15)


def test_of_a_series():
    frames = BODY[::2, ::2] * np.exp(-np.arange(6) / 5)[:, None, None] ** (1 + BODY[::2, ::2].real)
    masks = [nsp.sampling_mask((48, 48), "lines", acceleration=3, rng=n) for n in range(6)]
    result = nsp.reconstruct(to_kspace(frames), np.array(masks), series_axis=0)
    assert result.uncertainty.shape == frames.shape and is_near(result, frames, 2)
