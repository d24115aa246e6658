import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenes import noisy, phantom, picture, rms
from scipy import ndimage
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.core.slices import sample_indices
from napari_sparsify.denoising.methods import DENOISERS

both = pytest.mark.parametrize("method", ["nonlocal", "orthonormal"])


@pytest.mark.parametrize("method", DENOISERS)
def test_every_method_denoises_and_its_model_can_be_reused(method):
    clean, settings = picture(64), DENOISERS[method].settings
    quick = {"n_iter": 3} if "n_iter" in settings else {}
    result = nsp.denoise(noisy(clean, 20), method=method, sigma=20, reference=clean, **quick)
    assert result.metrics["psnr"] > 27.6 and result.metrics["ssim"] > 0.76
    assert np.corrcoef(result.residual.ravel(), (noisy(clean, 20) - clean).ravel())[0, 1] > 0.84
    assert_array_equal(result.error_map, np.abs(np.asarray(result) - clean))
    assert rms(nsp.denoise(noisy(clean, 20, 1), model=result.models[0]).image - clean) < 11.2


def test_the_default_is_the_best_and_learning_beats_the_control():
    clean = data.brick()[:160, :160].astype(float)
    errors = [
        rms(nsp.denoise(noisy(clean), method=m).image - clean) for m in (None, "orthonormal", "dct")
    ]
    assert all(np.diff(errors) > 0.01)


def test_strength_leans_either_way():
    image = noisy(picture())
    results = [nsp.denoise(image, strength=s, method="orthonormal") for s in (0, 0.5, 1, 3)]
    removed = [rms(result.residual) for result in results]
    assert removed[0] == 0 and all(np.diff(removed) > 0.1)
    assert results[2].residual_structure() < 0.05 < results[3].residual_structure()


@both
@pytest.mark.parametrize("photons", [0.1, 1])
def test_the_mean_survives_at_low_counts(method, photons):
    scene = picture(192) / picture(192).mean() * photons
    counts = np.random.default_rng(0).poisson(scene)
    image = nsp.denoise(counts, method=method).image
    assert image.mean() == pytest.approx(counts.mean(), rel=0.01)
    assert rms(image - scene) < (0.175 if photons == 1 else 0.095) * rms(counts - scene)


@both
def test_spots_keep_their_intensity(method):
    points = np.zeros((256, 256))
    points[16::32, 16::32] = 1
    spots, near = (
        ndimage.gaussian_filter(points, 1.3),
        ndimage.distance_transform_edt(1 - points) <= 3,
    )
    spots *= 3 / spots.max()
    kept = nsp.denoise(noisy(spots, 1), method=method).image[near].sum() / spots[near].sum()
    assert 0.94 < kept < 1.05


@both
def test_empty_background_gains_no_structure(method):
    image = nsp.denoise(noisy(np.zeros((192, 192)), 1), method=method).image
    assert image.std() < 0.057 and np.abs(image).max() < 0.7


@pytest.mark.parametrize(
    "clean",
    [
        picture(192),
        data.shepp_logan_phantom(),
        data.horse(),
        ndimage.gaussian_filter(noisy(np.zeros((128, 128))), 3),
    ],
    ids=["photograph", "phantom", "mask", "smooth"],
)
def test_an_image_without_noise_comes_back(clean):
    assert rms(nsp.denoise(clean).residual) < 0.006 * np.ptp(clean.astype(float))


def test_a_time_lapse_shares_one_plan_and_a_flash_stays_in_its_frame():
    clean = np.stack([ndimage.gaussian_filter(picture(64), 1)] * 20)
    clean[7, 20:26, 20:26] += 150
    result = nsp.denoise(noisy(clean), method="orthonormal")
    assert [model.kind for model in result.models] == ["orthonormal", "union"]
    assert np.abs((result.image - clean)[:, 21:25, 21:25].mean(axis=(1, 2))).max() < 3


def test_a_slice_with_other_noise_gets_its_own_estimate():
    clean = np.stack([picture(64)] * 40)
    sampled = {index for (index,) in sample_indices((40,), 16)}
    for odd in (min(sampled), min(set(range(40)) - sampled)):
        sigmas = np.where(np.arange(40) == odd, 40, 8)[:, None, None]
        errors = nsp.denoise(noisy(clean, sigmas), method="dct", series_axis=None).image - clean
        assert rms(errors[odd]) < 13.5 and rms(np.delete(errors, odd, 0)) < 5.7


@both
@pytest.mark.parametrize(("depth", "order"), [(12, (0, 1, 2)), (2, (0, 1, 2)), (5, (1, 2, 0))])
def test_volumes_gain_from_their_depth(method, depth, order):
    clean = np.stack([picture(48)] * depth).transpose(order)
    plane = tuple(axis for axis in range(3) if order[axis])
    flat, solid = (
        nsp.denoise(noisy(clean, 25), method=method, sigma=25, axes=a, series_axis=None)
        for a in (plane, (0, 1, 2))
    )
    assert rms(solid.image - clean) < {12: 0.71, 5: 0.82, 2: 0.93}[depth] * rms(flat.image - clean)


def test_distant_planes_make_patches_shallow():
    result = nsp.denoise(
        noisy(np.zeros((8, 24, 24))), method="dct", axes=(0, 1, 2), spacing=(5, 1, 1)
    )
    assert result.models[0].patch_shape == (2, 6, 6)


def test_colour_is_joint_and_alpha_is_untouched():
    clean = data.astronaut()[60:156, 170:266].astype(float)
    image = np.dstack([noisy(clean, 25), np.random.default_rng(0).random((96, 96))])
    joint = nsp.denoise(image).image
    apart = nsp.denoise(image[..., :3], channel_axis=-1, rgb=False).image
    assert_array_equal(joint[..., 3], image[..., 3])
    assert rms(joint[..., :3] - clean) < 0.86 * rms(apart - clean)


def test_grey_saved_as_rgb_is_denoised_like_grey():
    image = noisy(picture(128), 20)
    grey, colour = nsp.denoise(image).image, nsp.denoise(np.dstack([image] * 3)).image
    assert rms(colour[..., 1] - picture(128)) < 1.05 * rms(grey - picture(128))


def test_complex_images():
    clean = phantom(96, 96)
    image = (noisy(clean.real, 0.1) + 1j * noisy(clean.imag, 0.1, 1)).astype(np.complex64)
    for model in (None, nsp.learn(image, n_iter=3)):
        result = nsp.denoise(image, model=model)
        assert result.image.dtype == np.complex64 and rms(result.image - clean) < 0.029
    assert result.noise.sigma == pytest.approx(0.141, rel=0.04)


@both
def test_missing_hot_and_padded_pixels_stay_and_do_not_spread(method):
    clean = np.pad(picture() + 1000, ((0, 0), (0, 40)))
    image = np.where(clean > 0, noisy(clean), 0)
    plain = nsp.denoise(image[:, :96], method=method).image
    image[10, 10], image[30, 30], image[50:60, 50:60], image[80, 20] = np.inf, 1e30, np.nan, -5e4
    mask = np.zeros(image.shape, bool)
    mask[70:74, 70:74], image[70:74, 70:74] = True, 12345
    result = nsp.denoise(np.ma.MaskedArray(image, mask), method=method).image
    odd = ~(np.abs(image - 1100) < 500)
    assert_array_equal(result.data[odd], image[odd])
    assert_array_equal(result.mask, mask)
    assert rms((result.data - clean)[~odd]) < 1.05 * rms(plain - clean[:, :96])


@pytest.mark.parametrize("method", DENOISERS)
@pytest.mark.parametrize("sigma", [None, 3])
@pytest.mark.parametrize("value", [0, 7.5, np.nan])
def test_constant_images(method, sigma, value):
    image = np.full((20, 24), value)
    assert_allclose(nsp.denoise(image, method=method, sigma=sigma).image, image)


@st.composite
def images(draw):
    shape = [draw(st.integers(8, 45)), draw(st.integers(8, 45))]
    axes = [0, 1]
    for size in draw(st.lists(st.integers(1, 3), max_size=2)):
        place = draw(st.integers(0, len(shape)))
        shape.insert(place, size)
        axes = [axis + (axis >= place) for axis in axes]
    dtype = draw(st.sampled_from(["u1", "i1", ">u2", "<i4", "u8", "f2", ">f4", "f8"]))
    ramp = np.indices(shape)[axes[0]] * 1.5 + 20 * (np.indices(shape)[axes[1]] > 5)
    return np.clip(noisy(ramp + 15, 4), 0, 127).astype(dtype), tuple(axes)


@given(images(), st.sampled_from(["nonlocal", "orthonormal"]), st.integers(2, 4))
def test_any_array_keeps_its_shape_and_is_left_untouched(case, method, workers):
    image, axes = case
    image.flags.writeable = False
    one, many = (
        nsp.denoise(image, method=method, axes=axes, workers=w).image for w in (1, workers)
    )
    assert_array_equal(one, many)
    assert one.shape == image.shape and np.isfinite(one).all()
    assert one.dtype == (np.float64 if image.dtype == np.float64 else np.float32)


@given(images(), st.sampled_from([1e-200, 0.37, 1e150]), st.sampled_from([0, -3.3, 1e6]))
def test_scaling_and_shifting_commute_with_denoising(case, scale, shift):
    image, axes = case[0].astype(float), case[1]
    moved = nsp.denoise((image + shift) * scale, axes=axes).image / scale - shift
    assert rms(moved - nsp.denoise(image, axes=axes).image) < 0.01


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((5, 300)), {}, "too small"),
        (np.zeros(300), {}, "two axes"),
        (np.zeros((0, 30)), {}, "above 0"),
        (np.full((9, 9), "a"), {}, "numbers"),
        (picture(), {"sigma": -1}, "sigma"),
        (picture(), {"sigma": [1, 2]}, "each of"),
        (picture(), {"axes": (0, 0)}, "different axes"),
        (picture(), {"workers": 0}, "workers"),
        (picture(), {"n_atoms": 80}, "does not apply"),
        (picture(), {"reference": picture(8)}, "reference"),
        (picture(), {"model": np.eye(64)}, "load_model"),
        (np.broadcast_to(np.uint8(0), (10**4,) * 3), {}, "denoise_to_disk"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsp.denoise(image, **options)


def test_missing_pixels_do_not_raise_the_ssim():
    clean = picture(64)
    half = np.where(np.arange(64) < 32, noisy(clean), np.nan)
    with_gap, cropped = (
        nsp.denoise(image, strength=0, reference=truth).metrics["ssim"]
        for image, truth in ((half, clean), (half[:, :32], clean[:, :32]))
    )
    assert with_gap == pytest.approx(cropped)
