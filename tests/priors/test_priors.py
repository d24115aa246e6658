import numpy as np
import pytest
from scenes import noisy, rms

from napari_sparsify.priors.aliasing import SelfSimilarity, WrappedShrinkage
from napari_sparsify.priors.prior import Sample
from napari_sparsify.priors.rounds import fit_nonlocal
from napari_sparsify.priors.transform import fit_orthonormal

PRIORS = {
    "transform": lambda sample: fit_orthonormal(sample, patch_size=3),
    "nonlocal": lambda sample: fit_nonlocal(sample, patch_size=3),
    "wrapped": lambda sample: WrappedShrinkage.starting(sample.shape, "orthonormal").fit(sample),
    "self-similar": lambda sample: SelfSimilarity.of(sample.shape),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("shape", [(40, 41), (9, 20, 21), (4, 5, 14, 15)], ids=str)
def test_priors_work_in_any_dimension(name, shape):
    clean = 8.0 * (np.indices(shape)[-1] > 6)
    image = noisy(clean, 1).astype(np.float32)
    looped = name in ("wrapped", "self-similar")
    variance = np.array(3, np.float32) if looped else np.ones((1, *shape), np.float32)
    spacing, rng = (1.0,) * len(shape), np.random.default_rng(0)
    variances = [variance if looped else variance[0]]
    prior = PRIORS[name](Sample([image], variances, shape, spacing, "even", rng))
    assert len(prior.halo) == len(shape)
    assert rms(prior(image[None], variance, (1,) * len(shape))[0] - clean) < 0.55
