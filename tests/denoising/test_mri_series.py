"""Diffusion and fMRI series, and magnitudes that come with their phase."""

import json

import dask.array as da
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import complex_normal, field, rms
from scipy import ndimage, stats

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.io.nifti import is_magnitude_type
from napari_sparsify.io.phase import with_phase

pytestmark = pytest.mark.usefixtures("one_thread")

Y, X = np.indices((48, 48)) - 23.5
MASK, G_FACTOR = np.hypot(Y, X) < 22, 1 + 1.2 * np.exp(-(Y**2 + X**2) / 200)
FAST = {"method": "orthonormal", "axis_names": "TYX"}


@pytest.fixture(scope="module")
def diffusion():
    """The clean magnitudes, each volume's phase, and the noisy complex series."""
    rng = np.random.default_rng(0)
    along = np.cos(field(5, 48) - rng.uniform(0, np.pi, (40, 1, 1))) ** 2
    weights = np.r_[0, 0, [1] * 19, [2.5] * 19][:, None, None]
    clean = MASK * (100 + 20 * (field(2, 48, 1) > 0)) * np.exp(-weights * (0.3 + 1.2 * along))
    phase = np.stack([field(10, 48, n) + rng.normal(0, 0.1) * Y + n for n in range(40)])
    noise = 6 * G_FACTOR * complex_normal(clean.shape)
    return clean, phase, MASK * (clean * np.exp(1j * phase) + noise)


def test_a_masked_series_gets_its_g_factor_and_gains_from_its_phase(diffusion):
    clean, phase, series = diffusion
    alone = nsp.denoise(np.abs(series), magnitude=True, **FAST)
    paired = nsp.denoise(np.abs(series), phase=np.angle(series), **FAST)
    assert rms((alone.noise_map[5] / (6 * G_FACTOR) - 1)[MASK]) < 0.07
    errors = [rms((np.abs(own) - clean)[:, MASK]) for own in (paired.image, alone.image, series)]
    assert errors[0] < errors[1] < 0.33 * errors[2]
    assert rms(np.angle(paired.image / np.exp(1j * phase))[clean > 30]) < 0.062
    assert not paired.image[:, ~MASK].any()


def test_a_lazy_pair_gives_the_same(diffusion):
    sizes, angles = np.abs(diffusion[2][:12]), np.angle(diffusion[2][:12])
    lazy = nsp.denoise(da.from_array(sizes, (4, 48, 48)), phase=angles, **FAST)
    assert_allclose(lazy.image, nsp.denoise(sizes, phase=angles, **FAST).image, atol=0.05)


def test_even_noise_is_not_said_to_vary(diffusion):
    clean = diffusion[0] + 20
    noise = nsp.estimate_noise(np.abs(clean + 4 * complex_normal(clean.shape)), magnitude=True)
    assert not noise.profiles[0].patchy


@pytest.mark.parametrize("shared", [False, True])
def test_a_g_factor_is_followed_also_if_frames_share_their_noise(shared):
    noise = complex_normal((25, 48, 48)).real
    noise = (noise[1:] + noise[:-1]) / np.sqrt(2) if shared else noise
    result = nsp.denoise(1000 + 50 * field(2, 48) + 12 * G_FACTOR * noise, **FAST)
    assert rms(result.noise_map / (12 * G_FACTOR * noise.std()) - 1) < 0.06


def test_small_activations_stay_and_their_neighbours_are_seldom_positive():
    task = (np.arange(100) // 10 % 2)[:, None, None]
    active = ndimage.binary_dilation((Y % 12 == 6.5) & (X % 12 == 6.5) & (np.hypot(Y, X) < 12))
    clean = (1000 + 50 * field(2, 48)) * (1 + 0.04 * active * task)
    on, beside = task.ravel() > 0, ndimage.binary_dilation(active, iterations=2) & ~active
    positive = []
    # One draw has too few voxels beside the activations to tell 25% from 35%.
    for seed in range(3):
        series = np.abs(clean + 12 * G_FACTOR * complex_normal(clean.shape, seed))
        image = nsp.denoise(series, magnitude=True, axis_names="TYX").image
        kept, *others = ((own[on] - own[~on])[:, active].mean() for own in (image, series, clean))
        assert kept > 0.9 * max(others)
        test = stats.ttest_ind(image[on][:, beside], image[~on][:, beside], alternative="greater")
        positive.append(test.pvalue < 0.001)
    assert np.mean(positive) < 0.3


def test_no_noise_is_put_back_into_a_decay():
    clean = (200 + 20 * field(3, 48)) * np.exp(
        -np.arange(16)[:, None, None] / (14 + 2 * field(6, 48, 1))
    )
    series = np.abs(clean + 6 * complex_normal(clean.shape))
    plain, magnitude = (
        rms(nsp.denoise(series, magnitude=said, axis_names="TYX").image - clean)
        for said in (False, True)
    )
    assert magnitude < 1.05 * plain


@pytest.mark.parametrize(
    "stored",
    [
        lambda turns: 2 * np.pi * turns,
        lambda turns: 2 * np.pi * (turns % 1),
        lambda turns: 360 * turns,
        lambda turns: 2 * turns,
        lambda turns: np.rint(8192 * turns).astype("i2"),
        lambda turns: np.rint(4096 * (turns + 0.5)).astype("u2") % 4096,
        lambda turns: np.rint(2000 * np.pi * turns).astype("i2"),
    ],
)
def test_the_usual_units_of_phase(diffusion, stored):
    series = diffusion[2]
    joined = with_phase(np.abs(series), stored(np.angle(series) / 2 / np.pi))
    assert_allclose(joined.data, series, atol=0.3)


def test_a_phase_that_does_not_wrap_is_radians_or_is_refused():
    assert_allclose(np.angle(with_phase(1 + 0 * Y, Y / 23.5).data), Y / 23.5, atol=1e-6)
    for phase, message in ((30 * Y, "Convert it to radians"), (Y[1:], "shape"), (1j * Y, "real")):
        with pytest.raises((ValueError, TypeError), match=message):
            nsp.denoise(1 + 0 * Y, phase=phase)


def test_bids_parts_are_paired_by_folders_and_the_command(diffusion, tmp_path, capsys):
    (source := tmp_path / "in").mkdir()
    truth, series = diffusion[1][:2], diffusion[2][:2]
    files = {part: source / f"sub-01_part-{part}_T2starw.nii" for part in ("mag", "phase")}
    parts = np.abs(series), np.rint(np.angle(series) / np.pi * 4096)
    for file, values in zip(files.values(), parts, strict=True):
        nibabel.Nifti1Image(values.T.astype("f4"), np.eye(4)).to_filename(file)
    files["phase"].with_suffix(".json").write_text('{"Units": "arbitrary"}')
    for status in ("done", "already done"):
        rows = nsp.denoise_folder(source, tmp_path, method="dct")
        assert [row["status"] for row in rows] == [status, "skipped", "skipped"]
    made = tmp_path / "sub-01_part-phase_desc-denoised_T2starw"
    phase = nibabel.load(f"{made}.nii.gz").get_fdata().T
    errors = [rms(np.angle(np.exp(1j * (p - truth)))[:, MASK]) for p in (phase, np.angle(series))]
    assert errors[0] < 0.4 * errors[1]
    assert json.loads(made.with_suffix(".json").read_text())["Units"] == "rad"
    made.with_suffix(".nii.gz").write_bytes(b"another image")
    assert nsp.denoise_folder(source, tmp_path, method="dct")[0]["status"] == "failed"
    assert made.with_suffix(".nii.gz").read_bytes() == b"another image"
    assert main(["denoise", str(files["mag"]), str(tmp_path / "b.nii"), "--method", "dct"]) == 0
    assert_allclose(nibabel.load(tmp_path / "b_phase.nii").get_fdata().T, phase, atol=1e-5)
    assert main(["denoise", str(files["phase"]), str(tmp_path / "c.nii")]) == 1
    assert "--phase" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("image_type", "is_mri", "expected"),
    [
        ("ORIGINAL PRIMARY DIFFUSION NONE", False, True),
        ("ORIGINAL PRIMARY OTHER", True, True),
        ("ORIGINAL PRIMARY AXIAL", False, False),
        ("ORIGINAL PRIMARY OTHER PHASE", True, False),
        ("DERIVED PRIMARY DIFFUSION ADC", True, False),
    ],
)
def test_scanners_that_do_not_name_the_magnitude(image_type, is_mri, expected):
    assert is_magnitude_type(image_type.split(), is_mri=is_mri) == expected
