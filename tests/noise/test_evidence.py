"""Each kind of noise on plain arrays: when it goes, when it is named, and when all is silent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import TEXTURES, cells, field, noisy, photons_of, picture, rms, shot
from scipy import ndimage, signal

import napari_sparsify as nsp
from napari_sparsify.noise.detection import measure_noise
from napari_sparsify.noise.findings import Choices

pytestmark = pytest.mark.usefixtures("one_thread")

Y, X = np.indices((128, 128))
CELLS = 20 + 40 * cells(128)


def measured(image, **choices):
    options = {"series": image.ndim == 3, "flat": False, "magnitude": False}
    return measure_noise([image], **options, choices=Choices(**choices))


def fates(image, **choices):
    return {own.kind: bool(own.reason) for own in measured(image, **choices).findings}


def still(scene, frames=12):
    return np.stack([scene] * frames)


def grain(shape, width=0.7):
    values = ndimage.gaussian_filter(noisy(np.zeros(shape), 1, 3), width, axes=(-2, -1))
    return values / values.std()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("frames", [0, 12])
@pytest.mark.parametrize("scene", [0 * CELLS + 50, CELLS, ndimage.gaussian_filter(picture(128), 1)])
def test_ordinary_noise_is_met_with_silence(scene, frames, seed):
    scene = still(scene, frames) if frames else scene
    for image in (noisy(scene, 10, seed), shot(scene, seed)):
        found = measured(image)
        assert found.sigma == pytest.approx(rms(image - scene), rel=0.06)
        assert not (found.findings or found.patchy or found.lags or found.photon)


@pytest.mark.parametrize("contrast", [2, 8, 20])
@pytest.mark.parametrize("texture", TEXTURES)
def test_a_specimen_that_fills_the_field_is_no_noise(texture, contrast):
    clean = photons_of(texture, contrast)
    alone, series = measured(shot(clean)), measured(shot(still(clean)))
    assert not any(own.reason for own in alone.findings + series.findings)
    if alone.sigma > 1.25 * np.sqrt(clean.mean()):
        # One frame cannot tell noise from far stronger texture that is as fine as a pixel.
        assert contrast == 20 and texture in ("walls", "grass", "gravel")
        assert "cannot tell" in nsp.denoise(shot(clean), method="dct").verdict
    assert series.sigma == pytest.approx(np.sqrt(clean.mean()), rel=0.05)


def test_grain_goes_where_an_empty_area_has_it():
    found = measured(CELLS + 8 * grain(CELLS.shape))
    assert found.removes("grain") and found.sigma == pytest.approx(8, rel=0.07)
    assert_allclose(found.correlation, 0.59, atol=0.08)


def test_grain_with_no_picture_above_it_stays_until_it_is_asked_for():
    image = 8 * grain((128, 128))
    assert fates(image) == {"grain": False} and measured(image).sigma < 2
    assert measured(image, remove=("grain",)).sigma == pytest.approx(8, rel=0.07)


def test_grain_over_a_white_floor_goes_only_if_frames_differ_by_it():
    movie = noisy(still(CELLS) + 8 * grain((12, 128, 128), 1.5), 4)
    assert fates(movie[0]) == {"grain": False}
    assert measured(movie[0]).sigma == pytest.approx(4, rel=0.04)
    for found in (measured(movie), measured(movie[0], remove=("grain",))):
        assert found.removes("grain") and found.sigma == pytest.approx(np.hypot(8, 4), rel=0.11)


@pytest.mark.parametrize("motion", ["drift", "jitter", "contrast"])
@pytest.mark.parametrize("texture", ["ribosomes", "speckle", "gravel", "lattice", "bands"])
def test_a_specimen_that_changes_is_no_noise(texture, motion):
    scene, rng = photons_of(texture, 8), np.random.default_rng(0)
    shifts = np.outer(range(12), [0.4, 0.3]) if motion == "drift" else rng.normal(0, 0.7, (12, 2))
    clean = np.stack([ndimage.shift(scene, own, mode="reflect") for own in shifts]).clip(0)
    clean = still(scene) * rng.uniform(0.6, 1.4, (12, 1, 1)) if motion == "contrast" else clean
    found = measured(shot(clean))
    assert not any(own.reason for own in found.findings) and not found.lags
    assert found.sigma == pytest.approx(np.sqrt(clean.mean()), rel=0.1)


@pytest.mark.parametrize(("width", "size"), [(3, 0.5), (12, 0.7)], ids=["boils", "warps"])
def test_a_texture_that_deforms_anew_in_each_frame_is_no_grain(width, size):
    scene = photons_of("ribosomes", 12, 96)
    moves = size * np.array([field(width, 96, seed) for seed in range(12)]).reshape(6, 2, 96, 96)
    places = np.indices(scene.shape) + moves
    clean = np.stack([ndimage.map_coordinates(scene, own, mode="reflect") for own in places])
    assert measured(shot(clean.clip(0))).sigma < 1.25 * np.sqrt(scene.mean())


def test_bright_texture_is_no_more_grain_than_shot_noise_allows():
    scene = 5 + 300 * cells(192) ** 2 * np.exp(0.25 * field(0.9, 192))
    turned = [ndimage.shift(own, 0.5, order=1, mode="reflect") for own in (shot(scene), scene)]
    assert measured(turned[0]).sigma < 1.5 * rms(turned[0] - turned[1])


@pytest.mark.parametrize("factor", [1.5, 2, 3, 4])
def test_repeated_pixels_are_measured_without_their_copies(factor):
    found = measured(ndimage.zoom(shot(photons_of("speckle", 4, 64)), factor, order=0))
    assert found.removes("grain") and found.repeats == pytest.approx(factor, rel=0.05)
    assert found.sigma == pytest.approx(np.sqrt(photons_of("speckle", 4, 64).mean()), rel=0.06)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_the_grain_of_bilinear_enlargement_goes_and_is_no_zero_filling(factor):
    image, scene = (ndimage.zoom(own, factor, order=1) for own in (shot(CELLS), CELLS))
    found = measured(image)
    assert ["resampled" in own.reason for own in found.findings] == [True]
    assert found.sigma == pytest.approx(rms(image - scene), rel=0.1)


def test_an_empty_band_shows_zero_filling():
    image = signal.resample(signal.resample(shot(CELLS), 256), 256, axis=1)
    assert fates(image) == {"grain": True} and fates(image, keep=("grain",)) == {"grain": False}


FREQUENCY = np.hypot(*np.meshgrid(*[np.fft.fftfreq(192)] * 2))


@pytest.mark.parametrize(
    ("kernel", "contrast"),
    [(np.cos(np.pi * FREQUENCY.clip(0, 0.5)) ** 2, 2), (1 / (1 + (FREQUENCY / 0.4) ** 16), 0.1)],
    ids=["soft CT", "faint tomogram"],
)
def test_back_projected_noise_goes(kernel, contrast):
    spectrum = np.fft.fft2(noisy(np.zeros((192, 192)))) * kernel * np.sqrt(FREQUENCY)
    noise = np.fft.ifft2(spectrum).real
    found = measured(100 + contrast * rms(noise) * cells(192) + noise)
    assert found.removes("grain") and found.sigma == pytest.approx(rms(noise), rel=0.08)


def test_a_contrast_that_changes_slowly_is_no_running_mean():
    recovery = np.exp(-np.arange(24)[:, None, None] / (6 + 1.5 * field(0.6)).clip(2))
    assert not measured(noisy(np.abs(300 - 600 * recovery), 4)).lags


STRIPES = noisy(np.zeros(128), 7, 1)


@pytest.mark.parametrize(
    ("scene", "removed"),
    [
        (CELLS + STRIPES, True),
        (CELLS + STRIPES[:, None], True),
        (still(CELLS + STRIPES), True),
        (still(photons_of("gravel", 2)) + noisy(np.zeros((12, 128, 1)), 7, 1), True),
        (CELLS * (1 + STRIPES / 60), False),
        (50 + STRIPES + 0 * CELLS, False),
        (still(50 + STRIPES + 0 * CELLS), False),
    ],
    ids=["columns", "rows", "still", "changing", "shadows", "kymograph", "still lines"],
)
def test_stripes_go_if_they_change_or_cross_dark_parts(scene, removed):
    assert fates(noisy(scene, 8))["stripes"] is removed
    assert fates(noisy(scene, 8), remove=("stripes",))["stripes"]
    assert not fates(noisy(scene, 8), keep=("stripes",))["stripes"]


@pytest.mark.parametrize("change", ["shakes", "flickers", "swells", "sweeps"])
def test_a_banded_specimen_has_no_bands_of_noise(change):
    rng, scene = np.random.default_rng(0), CELLS + 20 * field(2)[:, :1] + 60
    times = np.arange(16)[:, None, None]
    clean = {
        "shakes": np.stack([np.roll(scene, own, (0, 1)) for own in rng.integers(-2, 3, (16, 2))]),
        "flickers": scene * rng.uniform(0.7, 1.3, times.shape),
        "swells": scene + 15 * np.sin(times / 3) * field(3)[:, :1],
        "sweeps": scene + 30 * np.exp(-(((Y - 40 - 2 * times) / 12) ** 2)),
    }[change]
    assert not measured(noisy(clean, 3)).patterns.bands[0]


PHASES = 1.3 * np.arange(12)[:, None, None]
WAVES = np.sin(0.5 * X + 0.3 * Y + PHASES)


@pytest.mark.parametrize(
    ("scene", "removed"),
    [
        (CELLS + 8 * WAVES, True),
        ((CELLS + 8 * np.sin(Y / 1.75 + PHASES))[:, :72, :72], True),
        (CELLS + 8 * WAVES[0], False),
        (still(CELLS + 8 * WAVES[0]), False),
        (CELLS * (1 + 0.3 * WAVES), False),
        (np.stack([np.roll(CELLS + 8 * WAVES[0], 2 * t, 1) for t in range(12)]), False),
    ],
    ids=["rolling", "small", "one frame", "grating", "structured light", "drifting grating"],
)
def test_ripple_goes_only_if_it_rolls_over_a_still_scene(scene, removed):
    assert measured(noisy(scene, 6)).removes("ripple") is removed


def test_ripple_that_stays_is_named_and_goes_when_asked():
    for scene in (CELLS + 8 * WAVES[0], still(CELLS + 8 * WAVES[0])):
        assert fates(noisy(scene, 6))["ripple"] is False
        found = measured(noisy(scene, 6), remove=("ripple",))
        (wave,) = (found.patterns + found.still_patterns).waves
        assert_allclose(np.abs(wave), [0.3 / 2 / np.pi, 0.5 / 2 / np.pi, 8], rtol=0.1)


def test_a_fixed_pattern_goes_only_if_the_specimen_moves():
    pattern, wide = noisy(0 * CELLS, 6, 5), 100 + 25 * field(2, 200)
    moving = measured(noisy(np.stack([wide[t : t + 128, :128] for t in range(24)]) + pattern, 8))
    assert moving.removes("fixed_pattern") and moving.fixed.mean() == pytest.approx(6, rel=0.05)
    movie = noisy(still(wide[:128, :128] + pattern, 24), 8)
    assert fates(movie) == {"fixed_pattern": False}
    assert measured(movie, remove=("fixed_pattern",)).fixed.mean() == pytest.approx(6, rel=0.05)
    # A still background under cells that move is specimen.
    passing = np.stack([np.roll(CELLS, 2 * t, 1) for t in range(24)])
    assert not measured(noisy(passing + pattern + 8 * field(1.2), 8)).removes("fixed_pattern")


def test_hot_pixels_are_named_and_stay():
    image = noisy(CELLS, 5)
    image[40, 40] = 900
    assert fates(image) == {"hot_pixels": False}
    assert fates(image, remove=("hot_pixels",)) == {"hot_pixels": True}


def test_points_of_light_that_stay_are_no_photons():
    stars = 100.0 * (field(0) > 2)
    assert measured(noisy(still(stars), 2)).sigma == pytest.approx(2, rel=0.05)
