"""Noise as it arrives: resampled, compressed, striped, shaded, or a few photons."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scenes import cells, firing, magnitudes, noisy, picture, rms, shot
from scipy import ndimage, signal

import napari_sparsify as nsp

pytestmark = pytest.mark.usefixtures("one_thread")

Y, X = np.indices((192, 192))


def over_blur(image, clean, method="orthonormal", **options):
    """The result, and its gain in dB over the best Gaussian blur."""
    result = nsp.denoise(image, method=method, **options)
    blurs = (ndimage.gaussian_filter(image * 1.0, w) for w in np.geomspace(0.5, 16, 16))
    return result, 20 * np.log10(min(rms(b - clean) for b in blurs) / rms(result.image - clean))


PROCESSES = {
    "doubled": lambda a: np.kron(a[:96, :96], np.ones((2, 2))),
    "tripled": lambda a: ndimage.zoom(a[:80, :80], 3),
    "zero filled": lambda a: signal.resample(signal.resample(a[:96, :96], 192), 192, axis=1),
    "stretched": lambda a: signal.resample(a[:, :96], 192, axis=1),
    "turned": lambda a: ndimage.rotate(a, 10, reshape=False, order=1, mode="reflect"),
}


@pytest.mark.parametrize("process", PROCESSES.values(), ids=PROCESSES)
def test_resampled_noise_is_measured_and_removed(process):
    image, clean = process(shot(8 * cells())), process(8 * cells())
    result, gain = over_blur(image, clean)
    assert result.noise.sigma == pytest.approx(rms(image - clean), rel=0.1)
    assert gain > 1 and [note[:13] for note in result.notes] == ["Removed grain"]


def test_compressed_noise():
    file = io.BytesIO()
    Image.fromarray(noisy(40 + 30 * cells()).clip(0, 255).astype("u1")).save(file, "JPEG")
    assert over_blur(np.asarray(Image.open(file)), 39.5 + 30 * cells())[1] > 2.8


def test_a_sharp_mark_on_an_enlarged_image_stays_sharp():
    image = PROCESSES["zero filled"](noisy(40 * cells()))
    image[100:103, 40:90] += 400
    result = nsp.denoise(image, method="orthonormal").image
    assert result[101, 50:80].mean() - result[97, 50:80].mean() == pytest.approx(400, rel=0.03)
    assert rms((result - image)[100:103, 45:85]) < 13


@pytest.mark.parametrize("gain", [1 + (X / 110) ** 2, 1 + (X > 80)], ids=["shading", "seam"])
def test_a_level_that_varies_with_position(gain):
    clean = 40 * cells()
    result, better = over_blur(noisy(clean, 8 * gain), clean)
    assert "position" in result.noise.describe() and better > 3.1
    assert rms((result.image - clean)[:, 150:]) < 0.25 * rms(8 * gain[:, 150:])


PATTERNS = {
    "row stripes": noisy(np.zeros((192, 1)), 7, 1) + 0 * X,
    "column stripes": noisy(np.zeros(192), 7, 1) + 0 * X,
    "every 6.6 pixels": 10 * np.sin(0.9 * X + 0.3 * Y),
    "every 2.0 pixels": 6.0 * (-1) ** X,
}


@pytest.mark.parametrize("words", PATTERNS)
def test_patterns_are_reported_and_show_in_the_residual(words, tmp_path):
    clean, pattern = 40 * cells(), PATTERNS[words]
    image = noisy(clean, 10) + pattern
    result, gain = over_blur(image, clean, remove=["ripple"] * ("every" in words))
    assert words in result.noise.describe() and gain > 3.5
    assert np.vdot(result.residual, pattern) / np.vdot(pattern, pattern) > 0.9
    result.noise.save(tmp_path / "noise.npz")
    again = nsp.denoise(image, method="orthonormal", noise=nsp.load_noise(tmp_path / "noise.npz"))
    assert_array_equal(again.image, result.image)


SPECIMENS = {
    "lines": 30 * (np.isin(X, [30, 77, 78, 140]) | (Y == 90)) + 40 * cells(),
    "ruling": 20 * (X % 8 < 4) + 40 * cells(),
    "grating in a part": 10 * np.sin(0.9 * X + 0.3 * Y) * (Y < 100) + 40 * cells(),
    "only a grating": 10 * np.sin(0.9 * X),
    "striped light": 40 * cells() * (1 + 0.5 * np.sin(0.9 * X + 0.4 * Y)),
    "kymograph": 90 * ndimage.gaussian_filter1d((noisy(np.zeros(192), 1) > 1) * 1.0, 1.2) + 0 * Y,
    "bars": 12.0 * np.repeat(noisy(np.zeros(64)) > 0, 3) + 0 * Y,
}


@pytest.mark.parametrize("clean", SPECIMENS.values(), ids=SPECIMENS)
def test_a_specimens_own_lines_stay(clean):
    result = nsp.denoise(noisy(clean, 10, seed=3), method="orthonormal")
    assert not result.noise.profiles[0].patterns
    assert rms(result.image - clean) < 3.9


def test_a_dense_texture_is_not_taken_for_correlated_noise():
    clean = ndimage.gaussian_filter(noisy(np.zeros((192, 192)), 200, seed=2), 1.5)
    result = nsp.denoise(noisy(clean, 4), method="orthonormal")
    assert result.noise.sigma == pytest.approx(4, rel=0.07) and rms(result.image - clean) < 0.75 * 4
    assert np.vdot(result.image, clean) / np.vdot(clean, clean) == pytest.approx(1, abs=0.01)


DETECTORS = {
    "counter": (lambda counts, rng: counts, 0, 1),
    "PMT": (lambda counts, rng: rng.gamma(2 * counts, 400).round(), 0, 800),
    "EMCCD": (lambda counts, rng: rng.normal(100 + rng.gamma(counts, 200), 6), 100, 200),
}


@pytest.mark.parametrize("photons", [0.01, 0.1])
@pytest.mark.parametrize(("detect", "offset", "gain"), DETECTORS.values(), ids=DETECTORS)
def test_lone_photons_are_noise(detect, offset, gain, photons):
    light = photons * cells(256)
    image = detect(shot(light), np.random.default_rng(1))
    result, better = over_blur(image, offset + gain * light, method="nonlocal")
    assert "lone photons" in result.noise.describe() and better > -1.2
    assert result.image.mean() - offset == pytest.approx(image.mean() - offset, rel=0.005)


def test_a_bright_bead_among_lone_photons_keeps_its_place_and_light():
    bead = 60 * np.exp(-((Y - 90) ** 2 + (X - 100) ** 2) / 2)
    result = nsp.denoise(shot(0.03 * cells() + bead), method="orthonormal").image
    assert result[87:94, 97:104].sum() == pytest.approx(bead.sum(), rel=0.06)
    assert result[90, 100] > 44


@pytest.mark.parametrize("kind", ["enlarged", "striped", "faint"])
def test_untidy_series(kind):
    clean, _ = firing(40)
    clean = np.tile(clean, (1, 2, 2)) * (0.01 if kind == "faint" else 1)
    movie = shot(clean) + (kind == "striped") * noisy(np.zeros((40, 96, 1)), 1)
    if kind == "enlarged":
        clean, movie = (ndimage.zoom(own[:, :48, :48], (1, 2, 2)) for own in (clean, movie))
    result = nsp.denoise(movie, method="orthonormal", series_axis=0)
    assert result.settings["series_axis"] == 0
    assert rms(result.image - clean) < {"enlarged": 0.2, "striped": 0.145, "faint": 0.06}[
        kind
    ] * rms(movie - clean)


def test_tiles_of_an_enlarged_image_meet(monkeypatch):
    image = ndimage.zoom(shot(8 * cells())[:60], 3, order=1)
    options = {"method": "dct", "remove": ["grain"]}
    whole = nsp.denoise(image, **options)
    assert rms(whole.image - ndimage.zoom(8 * cells()[:60], 3, order=1)) < 0.8
    monkeypatch.setattr("napari_sparsify.denoising.cutting.LARGEST_PLANE", (180, 203))
    assert 0 < rms(nsp.denoise(image, **options).image - whole.image) < 0.01 * whole.noise.sigma


def head():
    inside = np.hypot(Y - 96, X - 96) < 60
    return inside * (20 + ndimage.gaussian_filter(picture(192), 1)), inside


@pytest.mark.parametrize(("sigma", "coils"), [(6, 1), (25, 1), (15, 8)])
def test_the_floor_of_a_magnitude_image_is_taken_out(sigma, coils):
    (clean, inside), options = head(), {"method": "orthonormal"}
    image = magnitudes(clean, sigma, coils)
    result = nsp.denoise(image, magnitude=True, **options)
    assert result.image[:25].mean() < 0.35 * sigma
    assert abs((result.image - clean)[inside].mean()) < 0.05 * sigma
    assert_allclose(nsp.denoise(image, **options).image[:25].mean(), image[:25].mean(), 0.01)


def test_dim_tissue_with_no_background_is_not_taken_for_the_floor():
    clean = np.where(X < 96, 40.0, 150)
    result = nsp.denoise(magnitudes(clean, 10), method="orthonormal", magnitude=True).image
    assert result[:, :80].mean() == pytest.approx(40, abs=0.4)


def test_a_zero_filled_magnitude_image():
    clean, inside = head()
    parts = noisy(np.stack([clean, 0 * clean]), 15)[:, ::2, ::2]
    fill = PROCESSES["zero filled"]
    image, clean = np.hypot(*map(fill, parts)), np.abs(fill(clean[::2, ::2]))
    tissue = ndimage.binary_erosion(inside, iterations=5)
    blurs = [ndimage.gaussian_filter(image, width) for width in (0.7, 1, 1.4, 2)]
    ours, *others = (rms((own - clean)[tissue]) for own in (nsp.denoise(image).image, *blurs))
    assert ours < min(others)


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [
        ("a_part-mag_T1w", None, True),
        ("a_T1w", '{"ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"]}', True),
        ("a_T1w", '{"ImageType": ["ORIGINAL", "PRIMARY", "R"]}', False),
        ("a_T1w", "{}", False),
    ],
)
def test_a_file_says_that_it_is_a_magnitude(tmp_path, name, description, expected):
    import nibabel

    path = tmp_path / f"{name}.nii.gz"
    nibabel.save(nibabel.Nifti1Image(magnitudes(head()[0], 10).astype("f4"), np.eye(4)), path)
    if description:
        (tmp_path / f"{name}.json").write_text(description)
    result = nsp.denoise(nsp.read_image(path), method="dct")
    assert result.settings["magnitude"] is expected
    assert (result.image[:25].mean() < 4) == expected
    result.save(path)
    assert not nsp.read_image(path).magnitude


@pytest.mark.parametrize("radius", [14, 17.3, 20])
def test_a_solid_object_is_not_taken_for_photons(radius):
    clean = 150.0 * (np.hypot(Y - 32, X - 32) < radius)[:64, :64]
    result = nsp.denoise(noisy(clean, 8, seed=3), method="orthonormal")
    assert "photons" not in result.noise.describe() and rms(result.image - clean) < 4


def test_no_strength_removes_no_pattern():
    image = noisy(40 * cells(), 10) + PATTERNS["every 6.6 pixels"]
    assert_array_equal(nsp.denoise(image, strength=0, remove=["ripple", "hot_pixels"]).image, image)


def test_signed_values_are_no_magnitude():
    with pytest.raises(ValueError, match="negative"):
        nsp.denoise(noisy(head()[0] - 50), magnitude=True)
