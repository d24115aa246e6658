"""The linear reconstruction, its g-factor, and the raw means and errors that it gives any scan."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import along_spokes, coil_kspace, coil_maps, complex_normal, phantom, rms

import napari_sparsify as nsp
from napari_sparsify.mri import linear, problems
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.fourier import to_kspace
from napari_sparsify.mri.sense import RIDGE

pytestmark = pytest.mark.usefixtures("one_thread")

SHAPE = (36, 32)
BODY, MAPS = phantom(*SHAPE), coil_maps(SHAPE, 8)
KSPACE, INSIDE = coil_kspace(BODY, 8), np.abs(BODY) > 0.2
ROWS = np.indices(SHAPE)[0]
LATTICE = (ROWS % 3 == 0) | (np.abs(ROWS - 18) < 5)
LABELS = np.zeros(SHAPE, int)
LABELS[16:19, 15:18], LABELS[6:12, 10:22] = 1, 2
SIGMA = 0.02
ANGLES = np.arange(30)[:, None] * np.pi / 30
SPOKES = np.stack([f(ANGLES) * np.arange(-32, 32) / 64 for f in (np.sin, np.cos)], axis=-1)


def noise(shape, seed=0):
    return SIGMA * complex_normal(shape, seed)


def unfolding(mask):
    """The least-squares solution as a matrix (pixels, coils, samples), written out in full."""
    pixels = np.eye(BODY.size).reshape(-1, 1, *SHAPE)
    encoding = to_kspace(pixels * MAPS)[..., mask].reshape(BODY.size, -1).T
    normal = encoding.conj().T @ encoding + RIDGE * np.eye(BODY.size)
    return np.linalg.solve(normal, encoding.conj().T).reshape(BODY.size, 8, -1)


@pytest.fixture(scope="module")
def exact():
    return unfolding(LATTICE)


def test_it_is_the_least_squares_image_and_has_its_g_factor(exact):
    kspace = KSPACE + noise(KSPACE.shape)
    result = nsp.reconstruct(kspace, LATTICE, coil_axis=0, method="sense", maps=MAPS)
    image = np.tensordot(exact, kspace[:, LATTICE], 2).reshape(SHAPE)
    assert rms(result.image - image) < 0.01 * rms(image - BODY) and result.notes == ()
    g = np.linalg.norm(exact, axis=(1, 2)).reshape(SHAPE) * LATTICE.mean() ** 0.5
    assert g.max() > 1.5 and rms((result.g_factor / g)[INSIDE] - 1) < 0.1
    assert np.median(result.detail_kept[INSIDE]) > 0.9 and "SENSE" in result.methods_text()
    assert nsp.reconstruct(kspace, coil_axis=0, method="sense").g_factor == pytest.approx(1)
    assert nsp.reconstruct(kspace, coil_axis=0).g_factor is None


def true_errors(exact):
    along = [(n == LABELS) * np.exp(-1j * np.angle(BODY)) / np.sum(n == LABELS) for n in (1, 2)]
    return SIGMA * np.linalg.norm(np.tensordot(np.reshape(along, (2, -1)), exact, 1), axis=(1, 2))


@pytest.mark.parametrize("method", ["orthonormal", "sense"])
def test_the_raw_means_are_unbiased_and_their_errors_true(exact, method):
    kspace = KSPACE + noise(KSPACE.shape)
    result = nsp.reconstruct(1e-5 * kspace, LATTICE, coil_axis=0, method=method, maps=MAPS)
    table, errors = result.measure(LABELS), true_errors(exact)
    assert_allclose(1e5 * table.standard_error, errors, rtol=0.15)
    truth = [np.abs(BODY)[n == LABELS].mean() for n in (1, 2)]
    assert np.all(np.abs(1e5 * table.raw - truth) < 3 * errors) and not table.attrs["notes"]


@pytest.mark.parametrize("shared", [0, 0.5])
def test_errors_follow_the_noise_that_the_coils_share(shared):
    body = np.pad(phantom(64, 64), 16)
    maps, kspace = coil_maps(body.shape, 6), coil_kspace(body, 6)
    # The coils share the body's noise, so they see it as they see its middle.
    mixing = np.hstack([(1 - shared) ** 0.5 * np.eye(6), (6 * shared) ** 0.5 * maps[:, 48, 48:49]])
    kspace += np.tensordot(mixing, noise((7, 96, 96)), 1)
    region = np.pad(np.ones((8, 8), bool), 44)
    error = SIGMA * np.linalg.norm(mixing.conj().T @ maps[:, region]) / 64
    table = nsp.reconstruct(kspace, coil_axis=0).measure(region)
    assert table.standard_error[0] == pytest.approx(error, rel=0.1)


def test_many_regions_share_their_solves(monkeypatch):
    result = nsp.reconstruct(KSPACE + noise(KSPACE.shape), LATTICE, coil_axis=0, method="dct")
    blocks = np.kron(np.arange(1, 21).reshape(5, 4), np.ones((5, 5), int))
    labels = np.pad(blocks, [(5, 6), (6, 6)])
    shared = result.measure(labels).standard_error
    monkeypatch.setattr(linear, "_MOST_PROBES", 20)
    assert 0 < rms(shared / result.measure(labels).standard_error - 1) < 0.1


def test_off_the_grid():
    sampler = TrajectorySampler(SPOKES.reshape(-1, 2), SHAPE)
    samples = sampler.forward(MAPS * BODY).reshape(8, 30, 64)

    def sense(samples):
        scan = along_spokes(samples, SPOKES, SHAPE)
        return nsp.reconstruct(scan, method="sense", maps=MAPS, gradient_delays=None)

    assert rms(sense(samples).image - BODY) < 0.022
    result = sense(samples + noise(samples.shape))
    replicas = np.array([sense(noise(samples.shape, seed)).image for seed in range(1, 7)])
    g = rms(replicas[:, INSIDE]) / (SIGMA * 2**0.5) * (samples[0].size / BODY.size) ** 0.5
    assert rms(result.g_factor[INSIDE]) == pytest.approx(g, rel=0.1)
    windows = np.lib.stride_tricks.sliding_window_view(replicas, (3, 3), (1, 2))
    scatter = rms(windows.mean(axis=(3, 4))[:, 10:24, 10:20]) / 2**0.5
    assert result.measure(LABELS).standard_error[0] == pytest.approx(scatter, rel=0.15)


def test_errors_allow_for_interpolation_slices_and_slabs(monkeypatch):
    """A full scan's noise is white, so a mean's error is known."""
    body = np.ones((1, 8, 64, 72)) * np.pad(np.ones((32, 40)), 16)
    kspace = to_kspace(body, (1, 2, 3)) + noise(body.shape)
    labels = np.pad(np.ones((8, 8, 16), int), [(0, 0), (28, 28), (28, 28)])
    volume = nsp.Scan.named(kspace, None, ("coil", "z", "y", "x"))
    finer = nsp.Scan.named(
        kspace, None, ("coil", "z", "y", "x"), matrix=(8, 128, 144), crop=(8, 24, 40)
    )
    slices = nsp.Scan.from_array(
        to_kspace(body[0]) + noise(body[0].shape), axes=("slice", "y", "x")
    )
    monkeypatch.setattr(problems, "_SLAB_VALUES", kspace.size // 3)
    doubled = np.kron(labels, np.ones((1, 2, 2), int))[:, 52:76, 52:92]
    for scan, regions in ((volume, labels), (finer, doubled), (slices, labels)):
        table = nsp.reconstruct(scan).measure(regions)
        assert table.standard_error[0] == pytest.approx(SIGMA / labels.sum() ** 0.5, rel=0.15)
        assert table.raw[0] == pytest.approx(1, abs=0.005)


def test_a_weak_echo_has_no_floor_under_its_raw_mean():
    echoes = phantom(64, 64) * np.reshape([1, 0.04], (2, 1, 1))
    kspace, body = coil_kspace(echoes), np.abs(echoes[0]) > 0.5
    result = nsp.reconstruct(kspace + noise(kspace.shape), axes=("echo", "coil", "y", "x"))
    table, truth = result.measure(body), np.abs(echoes)[:, body].mean(axis=1)
    assert_allclose(table.raw, truth, rtol=0.06)
    assert table.denoised[1] > 1.25 * truth[1]


def test_where_the_coils_cannot_unfold_a_note_says_why():
    one = nsp.reconstruct(to_kspace(BODY), nsp.sampling_mask(SHAPE, acceleration=2))
    centre = nsp.reconstruct(KSPACE, np.abs(ROWS - 18) < 6, coil_axis=0, method="dct")
    spot = np.isin(ROWS, [17]) & INSIDE
    for result, words in ((one, "One coil cannot"), (centre, "gaps in k-space")):
        table = result.measure(spot)
        assert table[["raw", "standard_error"]].isna().all(axis=None) and table.denoised[0] > 0
        assert words in table.attrs["notes"][0]
    assert "as many coils" in nsp.reconstruct(one.scan, method="sense").notes[0]


@pytest.mark.parametrize("gain", [0, 0.1, 0.3])
def test_errors_allow_for_a_weak_or_dead_coil(gain):
    body = np.pad(phantom(64, 64), 16)
    gains = np.r_[gain, np.ones(7)][:, None, None]
    maps = gains * coil_maps(body.shape, 8)
    kspace = gains * (coil_kspace(body, 8) + noise((8, 96, 96)))
    region = np.pad(np.ones((8, 8), bool), 44)
    error = SIGMA * np.linalg.norm((gains * maps / np.linalg.norm(maps, axis=0))[:, region]) / 64
    table = nsp.reconstruct(kspace, coil_axis=0).measure(region)
    assert table.standard_error[0] == pytest.approx(error, rel=0.15)


@pytest.mark.parametrize(("every", "strength"), [(1, 1), (2, 1), (2, 20)])
def test_partial_fourier_is_zero_filled_and_the_g_factor_is_true(every, strength):
    mask = (ROWS % every == 0) & (ROWS >= 10)
    options = {"coil_axis": 0, "method": "sense", "maps": MAPS, "strength": strength}
    results = [nsp.reconstruct(noise(KSPACE.shape, seed), mask, **options) for seed in (0, 1)]
    covered = (27 - every) / 36
    full = SIGMA * (2 * covered) ** 0.5
    g = rms(np.array([own.image for own in results])) / full / (covered / mask.mean()) ** 0.5
    whole = nsp.reconstruct(KSPACE, ROWS % every == 0, **options).g_factor
    assert g < 1.1 * rms(whole) and rms(results[0].g_factor) == pytest.approx(g, rel=0.1)
    assert not any(own.failed for own in results)


def test_a_denoised_reconstruction_is_measured_along_its_own_series():
    frames = np.pad(phantom(48, 48), 8) * np.reshape([1, 1, 1, 1.5], (4, 1, 1))
    result = nsp.reconstruct(to_kspace(frames) + noise(frames.shape))
    denoised = nsp.denoise(result, series_axis=0)
    table = denoised.measure(np.abs(frames[0]) > 0.5, dff=slice(0, 3))
    assert table.raw_dff.iloc[-1] == pytest.approx(0.5, abs=0.02) and table.reliable.all()
