"""The stages of conditioning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import noisy, picture
from scipy import ndimage

import napari_sparsify as nsp
from napari_sparsify.denoising import stages
from napari_sparsify.denoising.signal import Signal

RNG = np.random.default_rng(0)
GRAIN = ndimage.gaussian_filter(RNG.normal(0, 90, (128, 128)), 1.5)
LASTING = ndimage.uniform_filter1d(RNG.normal(0, 20, (40, 48, 48)), 3, axis=0)
KINDS = {
    "white": (noisy(picture(64)), {}, 1),
    "colour": (noisy(np.dstack([picture(64), picture(64).T, picture(64) / 2])), {}, 2),
    "grain": (ndimage.gaussian_filter(picture(128), 4) + GRAIN, {"remove": ["grain"]}, 3),
    "lasting": (picture(48) + LASTING, {"axis_names": "TYX"}, 2),
}


@pytest.mark.parametrize("kind", KINDS)
def test_they_make_the_noise_white_and_their_inverse_undoes_them(kind):
    image, options, count = KINDS[kind]
    conditioner = nsp.denoise(image, method="dct", **options)._engine.planner.plans[0].conditioner
    values = np.moveaxis(image, -1, 0) if kind == "colour" else image[None]
    signal = Signal(conditioner, values).through((*stages.WHITENING, stages.time))
    assert len(signal.stages) == count
    white = RNG.normal(size=signal.values.shape).astype("f4")
    assert_allclose(signal.forward(signal.inverse(white)), white, atol=1e-3)
    # Neighbours, or frames, then differ by as much as independent noise does.
    steps = np.diff(signal.values / np.sqrt(signal.variance), axis=1)
    assert np.median(np.abs(steps)) / 0.6745 / np.sqrt(2) == pytest.approx(1, rel=0.25)
