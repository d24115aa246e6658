import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenes import along_spokes, coil_kspace, coil_maps, complex_normal, phantom, rms

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl
from napari_sparsify.mri.adaptive import IMAGE, solve_adaptive
from napari_sparsify.mri.api import METHODS
from napari_sparsify.mri.coils import virtual_coils
from napari_sparsify.mri.encoding import Encoding, GridSampler, TrajectorySampler
from napari_sparsify.mri.fourier import to_image, to_kspace
from napari_sparsify.mri.sampling import PATTERNS
from napari_sparsify.mri.solver import solve


def gain(result, truth):
    """How many times smaller the error is than zero filling's."""
    return rms(result.zero_filled - np.abs(truth)) / rms(result.rss - np.abs(truth))


@pytest.mark.parametrize("shape", [(16, 16), (15, 22), (31,), (7, 10, 12)])
@pytest.mark.parametrize("on_grid", [True, False])
def test_encoding_is_the_centred_fft_and_matches_its_adjoint(shape, on_grid):
    mask = np.random.default_rng(0).random(shape) < 0.4
    points = (np.argwhere(mask) - np.floor_divide(shape, 2)) / shape
    sampler = GridSampler(mask) if on_grid else TrajectorySampler(points, shape)
    encoding = Encoding([sampler] * 2, complex_normal((2, 2, 3, *shape)))
    images, samples = complex_normal((2, 2, *shape), 1), complex_normal((3, 2 * mask.sum()), 2)
    plain = to_kspace(images[0], range(1, mask.ndim + 1))
    assert_allclose(sampler.forward(images[0]), plain[:, mask], atol=2e-3)
    missed = encoding.weights * (samples - encoding.forward(images))
    step, _ = encoding.correction(images, samples, encoding.weights)
    assert_allclose(step, encoding.adjoint(missed), atol=2e-3)
    forward, backward = (
        np.vdot(encoding.forward(images), samples),
        np.vdot(images, encoding.adjoint(samples)),
    )
    assert forward == pytest.approx(backward, rel=1e-3)


def test_the_solver_takes_any_prior_in_any_dimension():
    def nonnegative(images, sigma, step, model):
        return np.maximum(images.real, 0) + 0 * images, model

    truth = np.abs(phantom(24, 28))[..., None] * (np.abs(np.arange(16) - 7) < 5)
    radius = np.linalg.norm(np.indices(truth.shape).T - np.floor_divide(truth.shape, 2), axis=-1).T
    sampler = GridSampler(np.random.default_rng(0).random(truth.shape) < 3 / (radius + 1))
    encoding = Encoding([sampler], [None])
    samples = encoding.forward(truth[None, None]).astype("c8")
    solutions = (
        solve_adaptive("orthonormal", encoding, samples, 1, np.random.default_rng(0)),
        solve(encoding, samples, 1, np.random.default_rng(0), IMAGE, (nonnegative,) * 2),
    )
    assert solutions[0].model.patch_shape == (4, 4, 4)
    assert rms(solutions[0].images - truth) < 0.01 * rms(encoding.adjoint(samples) - truth)
    # The body is real and not negative, so that prior alone must mend much of the aliasing.
    own, aliased = solutions[1].images, encoding.adjoint(samples)
    assert rms(own - truth) < 0.04 * rms(aliased - truth)
    assert rms(np.minimum(own.real, 0)) < 0.1 * rms(np.minimum(aliased.real, 0))


@pytest.mark.parametrize("method", [name for name in METHODS if name != "sense"])
@pytest.mark.parametrize("coils", [1, 4])
def test_every_method_beats_zero_filling(method, coils):
    truth = phantom(47, 56)
    mask, quick = (
        nsp.sampling_mask(truth.shape, acceleration=2.5),
        {"n_iter": 4} if method == "ksvd" else {},
    )
    kspace = coil_kspace(truth, coils)
    result = nsp.reconstruct(kspace, mask, coil_axis=0, method=method, reference=truth, **quick)
    assert gain(result, truth) > {"square": 1.5, "ksvd": 1.2}.get(method, 48)
    assert result.image.dtype == np.complex64 and result.models[0].kind == method
    assert result.metrics["psnr"] == pytest.approx(-20 * np.log10(rms(result.error_map)), abs=0.01)
    assert result.history and result._repr_png_().startswith(b"\x89PNG")
    if coils == 1:
        assert_allclose(to_kspace(result.image)[mask], kspace[0, mask], atol=1e-4)


def test_scale_does_not_matter_and_unmeasured_samples_are_ignored():
    kspace, mask = to_kspace(phantom()), nsp.sampling_mask((64, 64))
    plain = nsp.reconstruct(kspace * mask).image
    for scale in (1e-100, 1e100):
        assert_allclose(
            nsp.reconstruct(np.where(mask, kspace, np.nan) * scale, mask).image / scale,
            plain,
            atol=1e-3,
        )


def test_the_threshold_follows_the_noise():
    kspace, mask = to_kspace(phantom(96, 96)), nsp.sampling_mask((96, 96), acceleration=3)
    histories = [
        nsp.reconstruct(kspace + s * complex_normal((96, 96)), mask).history for s in (0, 0.1)
    ]
    assert histories[1]["threshold"][-1] > 40 * histories[0]["threshold"][-1]


def test_a_full_scan_is_just_transformed():
    result = nsp.reconstruct(coil_kspace(phantom()), coil_axis=0)
    assert result.scan.fully_sampled and result.models == ()
    assert_allclose(result.rss, np.abs(phantom()), atol=1e-5)
    assert_allclose(np.abs(result.image), np.abs(phantom()), atol=5e-3)


def maps_of(kspace):
    return nsp.reconstruct(kspace, coil_axis=0).maps


def test_maps_match_the_coils_and_leave_no_holes():
    truth = phantom()
    maps = maps_of(coil_kspace(truth, 6))
    assert_allclose(np.linalg.norm(maps, axis=0), 1, atol=1e-4)
    assert np.abs(np.vecdot(maps, coil_maps(truth.shape, 6), axis=0))[truth != 0].min() > 0.995


def test_a_folded_body_gets_a_second_set_of_maps():
    kspace = coil_kspace(phantom(96, 48), 8)[:, ::2]
    assert maps_of(kspace).shape == (2, 8, 48, 48)
    result = nsp.reconstruct(kspace, nsp.sampling_mask((48, 48), acceleration=2), coil_axis=0)
    assert gain(result, np.linalg.norm(to_image(kspace), axis=0)) > 45


def test_virtual_coils_have_white_noise_and_are_fewer():
    mixing = complex_normal((24, 24)) + 8 * np.eye(24)
    covariance = mixing @ mixing.conj().T
    compress, expand = virtual_coils([coil_kspace(phantom(), 24).reshape(24, -1)], covariance)
    white = compress @ covariance @ compress.conj().T
    assert len(compress) <= 16
    assert_allclose(white / white[0, 0], np.eye(len(white)), atol=1e-2)
    assert_allclose(compress @ expand, np.eye(len(white)), atol=1e-4)


def test_without_calibration_lines():
    truth, rows = phantom(), np.indices((64, 64))[0]
    kspace = coil_kspace(truth)
    scattered = (
        nsp.sampling_mask((64, 64), "lines", acceleration=2.67, calibration=0)
        & (rows != 34)
        & (rows != 29)
    )
    assert gain(nsp.reconstruct(kspace, scattered, coil_axis=0), truth) > 8
    with pytest.raises(ValueError, match="maps="):
        nsp.reconstruct(kspace, rows % 2 == 0, coil_axis=0)
    maps = 5 * np.moveaxis(coil_maps((64, 64)), 0, -1)
    own = nsp.reconstruct(np.moveaxis(kspace, 0, -1), rows % 2 == 0, coil_axis=-1, maps=maps)
    assert rms(own.image - truth) < 0.0005


def test_interleaved_frames_calibrate_each_other():
    truth = np.stack([phantom(48, 48)] * 2)[:, None]
    mask = np.indices((2, 1, 48, 48))[2] % 2 == np.arange(2).reshape(2, 1, 1, 1)
    assert gain(nsp.reconstruct(coil_kspace(truth), mask, coil_axis=2), truth) > 400


@pytest.mark.parametrize("kind", ["regular", "partial Fourier"])
def test_scanner_patterns(kind):
    rows = np.indices((64, 64))[0]
    mask = (rows % 3 == 0) | (np.abs(rows - 32) < 8) if kind == "regular" else rows < 40
    assert gain(nsp.reconstruct(coil_kspace(phantom(), 6), mask, coil_axis=0), phantom()) > 70


def test_slices_are_independent_and_an_empty_one_stays_empty():
    kspace, mask = (
        to_kspace(np.stack([phantom(32, 32), np.zeros((32, 32))])),
        nsp.sampling_mask((32, 32)),
    )
    result = nsp.reconstruct(kspace, mask)
    assert [model is None for model in result.models] == [False, True]
    assert_array_equal(result.image, [nsp.reconstruct(kspace[0], mask).image, np.zeros((32, 32))])


def test_a_published_method_takes_a_3d_scan_plane_by_plane():
    truth = phantom(24, 28)[..., None] * np.linspace(0.5, 1, 4)
    scan = nsp.Scan.from_array(to_kspace(truth, (0, 1, 2)), np.ones(truth.shape), axes="zyx")
    result = nsp.reconstruct(
        scan.undersample(nsp.sampling_mask((24, 28), acceleration=2)), method="square"
    )
    assert result.models[0].patch_shape == (6, 6) and gain(result, truth) > 1.2


def test_radial_scans():
    truth, angles = phantom(48, 48), np.linspace(0, np.pi, 80, endpoint=False)[:, None]
    along = np.linspace(-0.5, 0.5, 96, endpoint=False)
    points = np.stack([np.sin(angles) * along, np.cos(angles) * along], axis=-1)
    samples = TrajectorySampler(points.reshape(-1, 2), truth.shape).forward(
        coil_maps(truth.shape) * truth
    )
    scan = along_spokes(samples.reshape(4, 80, 96), points, truth.shape)
    assert rms(scan.zero_filled - np.abs(truth)) < 0.028
    assert gain(nsp.reconstruct(scan.undersample(np.indices((80, 96))[0] % 5 == 0)), truth) > 10


@given(
    st.sampled_from([name for name in PATTERNS if name != "regular"]),
    st.integers(16, 200),
    st.integers(16, 200),
    st.floats(1, 12),
)
def test_masks_hit_the_acceleration_or_say_why_not(pattern, rows, columns, acceleration):
    try:
        mask = nsp.sampling_mask((rows, columns), pattern, acceleration=acceleration)
    except ValueError as error:
        assert "the nearest is" in str(error) and rows / acceleration < 17
    else:
        assert mask.size / mask.sum() == pytest.approx(acceleration, rel=0.03)
        assert mask.dtype == bool and mask[rows // 2, columns // 2]


def test_a_poisson_mask_on_an_oblong_keeps_its_samples_apart():
    masks = [
        nsp.sampling_mask((512, 80), pattern, acceleration=8) for pattern in ("poisson", "random")
    ]
    touching = [np.sum((mask[1:] & mask[:-1])[:150]) for mask in masks]
    assert masks[0].sum() == 5120 and touching[0] < touching[1] / 5


def test_saving(tmp_path):
    scan = nsp.Scan.from_image(np.stack([phantom(16, 20)] * 3).astype("c8"))
    result = nsp.reconstruct(scan.with_spacing((0.5, 0.7), 3.0))
    for name in ("a.npy", "a.cfl", "a.nii.gz"):
        result.save(tmp_path / name)
    assert_array_equal(np.load(tmp_path / "a.npy"), result.image)
    assert read_cfl(tmp_path / "a.cfl").shape[13] == 3
    assert_array_equal(read_cfl(tmp_path / "a.cfl").squeeze(), np.moveaxis(result.image, 0, -1))
    volume = nibabel.load(tmp_path / "a.nii.gz")
    assert_array_equal(volume.dataobj, np.abs(result.image).T)
    result.save(tmp_path / "b.nii", values="complex")
    assert_array_equal(nibabel.load(tmp_path / "b.nii").dataobj, result.image.T)
    assert_allclose(volume.header.get_zooms(), (0.7, 0.5, 3))
    assert volume.header["qform_code"] == volume.header["sform_code"] == 0
    with pytest.raises(ValueError, match="must end in"):
        result.save(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("kspace", "options", "message"),
    [
        (np.abs(phantom()), {}, "from_image"),
        (np.fft.fft2(phantom()), {}, "fftshift"),
        (to_kspace(phantom()), {"mask": np.ones((3, 3))}, "does not fit"),
        (to_kspace(phantom()), {"mask": np.zeros((64, 64))}, "no samples"),
        (to_kspace(phantom()) * np.nan, {}, "NaN"),
        (np.moveaxis(coil_kspace(phantom()), 0, -1), {}, "coil_axis"),
        (coil_kspace(phantom()), {"coil_axis": 0, "maps": np.ones((2, 64, 64))}, "maps of shape"),
    ],
)
def test_bad_input_is_named(kspace, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsp.reconstruct(kspace, **options)


def test_given_weights_get_their_scale_though_most_samples_are_sparse():
    along = (np.arange(128) + 0.5) / 128 - 0.5
    spokes = (along * np.exp(1j * np.pi * np.arange(16)[:, None] / 16)).ravel()
    points = np.stack([spokes.real, spokes.imag], axis=-1)
    weights = TrajectorySampler(points, (64, 64), 7 * np.abs(spokes)).gridding_weights
    assert weights.sum() == pytest.approx(np.pi * 32**2, rel=0.04)
