"""The defaults never make an image worse, and the user settles what the data cannot."""

import csv
import functools

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scenes import TEXTURES, cells, field, firing, magnitudes, noisy, photons_of, picture, rms, shot
from scipy import ndimage

import napari_sparsify as nsp

pytestmark = pytest.mark.usefixtures("one_thread")

FAST = {"method": "orthonormal"}
Y, X = np.indices((64, 64))
RADIUS = np.hypot(Y - 31.5, X - 31.5)


@pytest.mark.parametrize("seed", range(45))
def test_a_sweep_of_textures_masks_and_exposures(seed):
    rng = np.random.default_rng(seed)
    side, frames = int(rng.integers(56, 112)), int(rng.choice([0, 0, 6, 12]))
    clean = photons_of(list(TEXTURES)[seed % len(TEXTURES)], np.exp(rng.uniform(-0.7, 2.5)), side)
    inside = field(side / 6, side, seed) > rng.choice([-9, -9, -0.6])
    blank = rng.choice([0, np.nan, clean.min() / 4])
    clean = np.where(inside, clean, blank)
    clean = np.stack([clean] * frames) if frames else clean
    image = np.where(clean > 0, shot(np.nan_to_num(clean), seed), clean)
    result = nsp.denoise(image)
    before, after = (rms(np.nan_to_num(own - clean)) for own in (image, result.image))
    assert after < before
    if np.isnan(result.estimated_gain):
        assert not frames and "cannot tell" in result.verdict
    else:
        assert 0 < result.estimated_gain < 20 * np.log10(before / after) + 3


def test_a_lattice_stays_until_the_user_calls_it_ripple():
    scene = 100 + 10 * field(12)
    lattice = 10 * np.sin(np.add.outer(0.3 * np.arange(128), 0.7 * np.arange(128)))
    image = shot(scene + lattice)

    def kept(**options):
        result = nsp.denoise(image, **FAST, **options)
        return np.vdot(result.image - scene, lattice) / np.vdot(lattice, lattice), result

    share, result = kept()
    assert share > 0.97 and "remove=['ripple']" in result.notes[-1]
    assert "looks like noise" in result.verdict
    for options in ({}, {"sigma": 10}, {"noise": result.noise}):
        share, asked = kept(remove=["ripple"], **options)
        assert abs(share) < 0.03 and "Removed ripple, because you asked for that." in asked.notes
        assert "looks like noise" not in asked.verdict and asked.settings["remove"] == ["ripple"]
    assert kept(noise=asked.noise, keep="ripple")[0] > 0.97
    assert "Found no sign of stripes." in kept(remove="stripes")[1].notes


def test_what_goes_by_default_can_be_kept():
    clean, stripes = 40 * cells(128), noisy(np.zeros(128), 7, 1)
    gone, kept = (nsp.denoise(noisy(clean + stripes, 8), keep=k, **FAST) for k in ([], ["stripes"]))
    assert rms((gone.image - clean).mean(axis=0)) < 1.85 and "keep=['stripes']" in gone.notes[0]
    assert rms((kept.image - clean).mean(axis=0) - stripes) < 0.8


@pytest.mark.parametrize("given", [{}, {"sigma": 5}])
def test_hot_pixels_go_when_asked(given):
    clean = 40 * cells(64)
    image = noisy(clean, 5)
    image[20, 20], image[40, 9] = 5000, -900
    assert nsp.denoise(image, **FAST, **given).image[20, 20] == 5000
    assert (
        np.abs(nsp.denoise(image, remove=["hot_pixels"], **FAST, **given).image - clean).max() < 25
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"remove": ["speckle"]}, "'grain', 'stripes'"),
        ({"keep": 3}, "must list"),
        ({"remove": "grain", "keep": ["grain"]}, "both"),
        ({"remove": "grain", "sigma": 3}, "white noise"),
        ({"sigma": np.ones((60, 64))}, "shape"),
        ({"sigma": -np.ones((64, 64))}, "negative"),
    ],
)
def test_bad_choices_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsp.denoise(noisy(X), **options)


def test_too_high_a_sigma_does_not_pass_for_noise():
    clean = photons_of("speckle", 8)
    assert "looks like noise" not in nsp.denoise(shot(clean), sigma=clean.std(), **FAST).verdict


G_FACTOR = 1 + 1.2 * np.exp(-(RADIUS**2) / 300)
BRAIN = np.stack([(RADIUS < 27) * (800 + 120 * field(1, 64) + noisy(0 * X, 20, 4))] * 20)


@pytest.mark.parametrize("magnitude", [False, True])
def test_a_series_follows_a_g_factor_and_keeps_still_detail(magnitude):
    series = magnitudes(BRAIN, 14 * G_FACTOR)
    result, middle = nsp.denoise(series, magnitude=magnitude, **FAST), RADIUS < 8
    assert result.image[:, middle].std(axis=0).mean() < 0.02 * series[:, middle].std(axis=0).mean()
    assert rms((result.image - BRAIN)[:, RADIUS < 27]) < 1.15 * rms(
        (series.mean(0) - BRAIN[0])[RADIUS < 27]
    )
    assert rms((result.noise_map / (14 * G_FACTOR) - 1)[:, RADIUS < 24]) < 0.1
    error = rms((result.image - BRAIN)[:, middle])
    assert rms(result.uncertainty[:, middle]) == pytest.approx(error, rel=0.1)


def test_sigma_takes_a_map_of_a_frame_or_of_all_in_memory_or_lazily(tmp_path):
    clean, deviation = np.stack([40 * cells(64)] * 6), 2.0 + X / 4
    series = noisy(clean, deviation)
    result = nsp.denoise(series, sigma=deviation, **FAST)
    assert_allclose(result.noise_map, np.broadcast_to(deviation, series.shape), rtol=1e-5)
    assert rms(result.image - clean) < 0.9 * rms(
        nsp.denoise(series, sigma=11, **FAST).image - clean
    )
    lazy = nsp.denoise(da.from_array(series), sigma=da.from_array(result.noise_map), **FAST)
    # The map is rounded, which may put a patch in another class.
    assert_allclose(lazy.image, result.image, atol=0.01 * result.noise.sigma)
    stored = nsp.denoise_to_disk(series, tmp_path / "a.ome.zarr", sigma=deviation, **FAST)
    assert_array_equal(stored.image, result.image)
    with pytest.raises(ValueError, match="other data"):
        nsp.denoise_to_disk(series, tmp_path / "a.ome.zarr", sigma=deviation[:, ::-1], **FAST)


@pytest.mark.parametrize("kind", ["shot", "colour", "complex"])
def test_the_noise_map_is_true_and_gives_the_result_again(kind):
    clean = 10 + 40 * cells(96)
    clean = np.dstack([clean, clean / 2, clean[::-1]]) if kind == "colour" else clean
    image, deviation = shot(clean), np.sqrt(clean)
    if kind == "complex":
        image, deviation = noisy(clean, 5) + 1j * noisy(clean, 5, 1), 5 * 2**0.5
    first = nsp.denoise(image, **FAST)
    assert rms(first.noise_map / deviation - 1) < 0.045
    again = nsp.denoise(image, sigma=first.noise_map, **FAST)
    assert rms(again.image - first.image) < 0.085 * rms(deviation)


DARK = np.stack([np.where(RADIUS < 8, 5.0, 40 * (RADIUS < 25) * (1 + 0.2 * field(1.5, 64)))] * 16)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("sigma", "coils"), [(7, 1), (3, 8)])
def test_dark_tissue_is_not_taken_for_air(sigma, coils, masked):
    series = magnitudes(DARK, sigma, coils) * (RADIUS < 25 if masked else 1)
    result = nsp.denoise(series, magnitude=True, **FAST)
    assert result.image[:, RADIUS < 6].mean() == pytest.approx(5, abs=1.3)
    assert result.noise.profiles[0].coils == pytest.approx(coils, rel=0.08)
    assert "noise floor" in result.notes[1]


def test_a_masked_series_that_is_mostly_near_the_floor():
    decay = np.exp(-2.5 * np.random.default_rng(0).uniform(0.6, 1.4, (24, 1, 1)) ** (1 + (X > 31)))
    clean = (RADIUS < 27) * 800 * np.concatenate([np.ones((1, 64, 64)), decay])
    result = nsp.denoise(magnitudes(clean, 45) * (RADIUS < 27), magnitude=True, **FAST)
    dark = (clean > 25) & (clean < 60)
    assert result.image[dark].mean() == pytest.approx(clean[dark].mean(), rel=0.05)


def test_an_activation_beside_sharp_edges_keeps_its_size():
    task, active = np.arange(80) // 10 % 2, (np.abs(Y - 40) < 4) & (np.abs(X - 26) < 4)
    series = magnitudes(BRAIN[0] + 40 * task[:, None, None] * active, 30)
    traces = nsp.denoise(series, **FAST).traces(active)
    raw, denoised = traces[:, task == 1].mean(axis=1) - traces[:, task == 0].mean(axis=1)
    assert denoised == pytest.approx(raw, rel=0.045)


def test_spikes_on_crowded_membranes_keep_their_height():
    places = [(y, x) for y in (12, 36) for x in (12, 32, 52)]
    rings = [np.abs(np.hypot(Y - y, X - x) - 6)[:48] < 1.5 for y, x in places]
    shapes = ndimage.gaussian_filter(np.array(rings, float), (0, 0.7, 0.7))
    spikes = (np.arange(120)[:, None] % 15 == 2 * np.arange(6)) * 19.0  # 9 deviations of a ring
    clean = 100 + np.tensordot(200 + spikes, shapes, 1)
    result = nsp.denoise(shot(clean))
    assert result.noise.sigma == pytest.approx(np.sqrt(clean.mean()), rel=0.04)
    heights = []
    for ring, at in zip(rings, spikes.T > 0, strict=True):
        own = np.array([result.traces(ring)[1], clean[:, ring].mean(axis=1)])
        heights.append(np.divide(*(own[:, at].mean(axis=1) - np.median(own, axis=1))))
    assert np.mean(heights) > 0.94


@functools.cache
def without_faults():
    clean = np.tile(firing(40)[0], (1, 2, 2))[:, :72, :72]
    whole = 40 * shot(clean) + 8000
    return clean, whole, nsp.denoise(whole, **FAST)


@pytest.mark.parametrize("fault", ["mended", "zero borders", "dead band", "rolling ripple"])
def test_a_movie_s_faults_cost_the_rest_nothing(fault):
    clean, whole, reference = without_faults()
    movie, sound = whole.copy(), np.ones(clean.shape, bool)
    if fault == "mended":
        movie[[7, 20]], movie[31] = (movie[[6, 19]] + movie[[8, 21]]) / 2, movie[30]
        sound[[7, 20, 31]] = False
    elif fault == "zero borders":
        for frame, (a, b) in zip(
            sound, np.random.default_rng(0).integers(5, size=(40, 2)), strict=True
        ):
            frame[:a] = frame[:, 72 - b :] = False
        movie[~sound] = 0
    elif fault == "dead band":
        movie[..., :6], sound[..., :6] = 65535, False
    else:
        movie += 60 * np.sin(np.arange(72)[:, None] / 1.75 + 1.3 * np.arange(40)[:, None, None])
    results = [nsp.denoise(movie, **FAST), reference]
    assert results[0].settings["series_axis"] == 0
    assert results[0].noise.sigma == pytest.approx(results[1].noise.sigma, rel=0.04)
    errors = [rms((own.image - 8000 - 40 * clean)[sound]) for own in results]
    assert errors[0] < 1.15 * errors[1]


@pytest.mark.parametrize("factor", [3, 4])
def test_an_enlarged_image_is_denoised_like_the_original(factor):
    image = shot(8 * cells(64))
    large = nsp.denoise(np.kron(image, np.ones((factor, factor))), **FAST)
    assert_allclose(large.image[::factor, ::factor], nsp.denoise(image, **FAST).image, atol=0.3)
    assert "repeating pixels" in large.notes[0] and large.estimated_gain > 5


def test_a_photomultiplier_s_pulses_leave_no_specks():
    rng = np.random.default_rng(0)
    stack = rng.normal(rng.gamma(4 * rng.poisson(0.3, (12, 96, 96)), 25), 8)
    assert nsp.denoise(stack, axis_names="ZYX").image.max() < 3 * 30


def test_frames_that_stay_apart_say_why():
    planes = [50 + 20 * field(2, 64, seed) for seed in range(12)]
    note = nsp.denoise(noisy(np.stack(planes), 5), series_axis=0, method="dct").notes[0]
    assert "filtered apart" in note and "turns" not in note
    for names in (None, "TYX"):
        turns = nsp.denoise(noisy(np.stack(planes[:3] * 8), 5), axis_names=names, method="dct")
        assert "3 planes or channels seem to take turns" in turns.notes[0]
    assert "apart" not in str(nsp.denoise(noisy(np.stack(planes), 5), method="dct").notes)


def test_large_integers_get_double_precision():
    clean = 3 * cells(64)
    counts = shot(clean).astype("u4")
    small, large = (nsp.denoise(counts + offset, **FAST).image for offset in (0, 2**30))
    assert (small.dtype, large.dtype) == (np.float32, np.float64)
    assert_allclose(large - 2**30, small, atol=0.01)


@pytest.mark.parametrize("share", ["none", "noise"])
def test_a_folder_s_log_and_its_files_name_what_was_removed(tmp_path, share):
    movie = noisy(40 * cells(64) + noisy(np.zeros((8, 64, 1)), 7, 1), 8)
    tifffile.imwrite(tmp_path / "a.tif", movie.astype("f4"))
    nsp.denoise_folder(tmp_path, tmp_path / "out", share=share, remove=["hot_pixels"], **FAST)
    with (tmp_path / "out/denoise-log.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert all(words in row["note"] for words in ("axis 0", "Removed stripes", "Removed hot"))
    saved = nsp.read_image(tmp_path / "out" / row["output"]).settings
    assert "Removed stripes" in saved["measured_noise"]["notes"][0]


def test_emitters_that_blink_are_not_grain():
    lit = np.random.default_rng(0).random((24, 96, 96)) < 0.02
    clean = 20 + 400 * cells(96) + ndimage.gaussian_filter(600.0 * lit, (0, 1.2, 1.2))
    image = shot(clean)
    assert rms(nsp.denoise(image, series_axis=0, **FAST).image - clean) < 0.46 * rms(image - clean)


def zero_filled(image):
    return np.fft.ifft2(np.fft.ifftshift(np.pad(np.fft.fftshift(np.fft.fft2(image)), 32))) * 2.25


@pytest.mark.parametrize("part", [np.asarray, np.abs, np.real])
@pytest.mark.parametrize("detail", [0, 40])
def test_zero_filled_noise_goes_and_fine_anatomy_stays(part, detail):
    clean = 300 + 200 * cells(128) + detail * field(1.5)
    image = noisy(clean, 12) + 1j * noisy(0 * clean, 12, seed=5)
    clean, image = part(zero_filled(clean)), part(zero_filled(image))
    result = nsp.denoise(image, magnitude=part is np.abs, **FAST)
    if part is not np.real or not detail:
        assert "zero filling" in result.notes[-1]
    assert rms(result.image - clean) < (0.61 if detail else 0.45) * rms(image - clean)


def test_one_colour_shows_that_the_others_have_grain_too():
    clean = np.stack([20 + 30 * cells(192), *[np.full((192, 192), 20.0)] * 2], axis=-1)
    image = clean + ndimage.gaussian_filter(noisy(0 * clean, 20), (0.7, 0.7, 0))
    assert rms(nsp.denoise(image, rgb=True, **FAST).image - clean) < 0.33 * rms(image - clean)


@pytest.mark.parametrize("photons", [2, 5])
def test_pixels_that_caught_no_photon_are_no_mask(photons):
    clean = photons * np.clip(2 * field(5, 192) - 1.5, 0, 1)
    image = shot(clean)
    result = nsp.denoise(image, **FAST)
    for own in (result, nsp.denoise(image, sigma=result.noise_map, **FAST)):
        assert np.all(own.image[(image == 0) & (clean > photons / 2)] != 0)
        assert own.image.sum() == pytest.approx(image.sum(), rel=0.005)


@pytest.mark.parametrize("contrast", [0.05, 0.1, 0.2])
def test_stepped_fringes_on_a_faint_scene_stay(contrast):
    phases = np.arange(96) * np.pi / 3 + np.arange(10)[:, None, None] * 2 * np.pi / 5
    clean = 1000 * (1 + contrast * field(3, 96)) * (1 + 0.2 * np.sin(phases))
    image = shot(clean)
    assert rms(nsp.denoise(image, series_axis=0, **FAST).image - clean) < 0.24 * rms(image - clean)


def test_a_decay_is_not_lasting_noise():
    tissue = 150 + 20 * field(0.5, 96)
    clean = 4 * tissue * np.exp(-np.arange(16)[:, None, None] / (5 * (0.5 + tissue / 200)))
    result = nsp.denoise(noisy(clean, 1), series_axis=0, **FAST)
    assert not any("lasts" in note for note in result.notes)
    assert rms(result.image - clean) < 0.49


def test_ripple_goes_with_its_harmonic():
    clean = 20 + 100 * cells(128)
    image = noisy(clean, 5) + 8 * np.sin(0.7 * np.arange(128)) + 3 * np.sin(1.4 * np.arange(128))
    assert rms(nsp.denoise(image, remove=["ripple"], **FAST).image - clean) < 2.25


def test_a_movie_s_row_noise_is_not_lost_signal():
    clean = np.stack([20 + 100 * cells(128)] * 10)
    image = noisy(clean, 5) + noisy(np.zeros((10, 128, 1)), 4, seed=3)
    assert nsp.denoise(image, series_axis=0, **FAST).residual_structure() < 0.05


def test_a_series_whose_only_noise_is_rounding_is_left_as_it_is():
    body = np.pad(picture(40), 20) * np.exp(
        -np.arange(6)[:, None, None] * np.pad(picture(40).T, 20) / 500
    )
    series = (
        body
        + noisy(0 * body, 2e-7)
        + 1j * (noisy(0 * body, 2e-7, 1) + (body > 0) * noisy(0 * body, 1, 2))
    )
    result = nsp.denoise(series, method="orthonormal", series_axis=0, sigma=2e-7)
    assert np.abs(result.image - series).max() < 1e-3
