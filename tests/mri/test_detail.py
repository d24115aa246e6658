"""Lesions that fade, noisy scans, and denoising a reconstruction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import coil_kspace, complex_normal, phantom, picture, rms

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl
from napari_sparsify.mri import cleaning
from napari_sparsify.mri.fourier import to_kspace

pytestmark = pytest.mark.usefixtures("one_thread")

BODY = phantom(128, 128) * (0.7 + picture(128) / 600)
INSIDE = np.abs(BODY) > 0.3
ROWS, COLUMNS = np.indices(BODY.shape)


def scanned(body, sigma, every, **options):
    kspace = coil_kspace(body, 6)
    rows = ROWS[: len(body), :1]
    mask = (rows % every == 0) | (np.abs(rows - len(body) // 2) < 8)
    return nsp.reconstruct(
        kspace + sigma * complex_normal(kspace.shape), mask, coil_axis=0, **options
    )


@pytest.mark.parametrize(
    ("sigma", "every", "most"), [(0.003, 2, 1), (0.005, 5, 0.9), (0.04, 2, 0.6)]
)
def test_detail_kept_is_what_lesions_keep(sigma, every, most):
    rng, lesions = np.random.default_rng(1), np.zeros(BODY.shape, bool)
    for y, x in np.mgrid[:128:16, :128:16].reshape(2, -1).T + rng.integers(11, size=(64, 2)):
        lesions[y : y + 3, x : x + 3] = INSIDE[y : y + 3, x : x + 3].all()
    plain, marked = (scanned(BODY * (1 + c * lesions), sigma, every) for c in (0, 0.15))
    found = (np.abs(marked.image) - np.abs(plain.image))[lesions].sum()
    kept = found / (0.15 * np.abs(BODY)[lesions].sum())
    assert kept < most and plain.detail_kept[lesions].mean() == pytest.approx(kept, abs=0.06)


def test_a_full_scan_keeps_everything():
    assert_array_equal(nsp.reconstruct(to_kspace(BODY[None])).detail_kept, np.ones((1, 128, 128)))


def test_a_noisy_scan_comes_out_as_clean_as_denoising_makes_it(monkeypatch):
    body = BODY[::2, ::2]
    result = scanned(body, 0.04, 2)
    assert result.notes == (cleaning.DENOISED,) and "denoised afterwards" in result.methods_text()
    assert scanned(body, 0.002, 2).notes == ()
    monkeypatch.setattr(cleaning, "_NOISY_WITH_COILS", np.inf)
    plain = scanned(body, 0.04, 2)
    errors = [rms(np.abs(own.image) - np.abs(body)) for own in (result, nsp.denoise(plain), plain)]
    assert errors[0] < 1.1 * errors[1] < 0.6 * errors[2]
    assert_array_equal(result.rss, plain.rss)


def test_a_denoised_reconstruction_is_measured_described_and_saved_as_one(tmp_path):
    result, labels = scanned(BODY[::2, ::2], 0.003, 3), INSIDE[::2, ::2] & (ROWS[:64, :64] < 30)
    denoised = nsp.denoise(result)
    table, columns = denoised.measure(labels), ["raw", "standard_error"]
    assert_array_equal(table[columns], result.measure(labels)[columns])
    assert table.denoised[0] == pytest.approx(np.abs(denoised.image)[labels].mean())
    assert denoised.methods_text().startswith(result.methods_text())
    for name, values in (("a.nii", None), ("b.nii", "complex"), ("a.cfl", None)):
        denoised.save(tmp_path / name, values=values)
    assert_allclose(nsp.read_image(tmp_path / "a.nii").squeeze(), np.abs(denoised.image), 1e-5)
    assert nsp.read_image(tmp_path / "b.nii").dtype.kind == "c"
    assert_array_equal(read_cfl(tmp_path / "a.cfl").squeeze(), denoised.image)
    result.save(tmp_path / "r.ome.tif")
    with pytest.raises(ValueError, match="undersampled scan"):
        nsp.denoise(tmp_path / "r.ome.tif", method="dct").measure(labels)


def test_a_complex_image_with_grain_can_be_measured():
    noise = complex_normal((64, 64))
    image = BODY[::2, ::2] + 0.05 * (noise + np.roll(noise, 1, axis=0))
    table = nsp.denoise(image, remove=["grain"], method="dct").measure(INSIDE[::2, ::2])
    assert table.standard_error[0] == pytest.approx(0.1 / INSIDE[::2, ::2].sum() ** 0.5, rel=0.3)


def test_the_methods_text_of_a_series_names_the_prior_that_ran():
    frames = BODY[::4, ::4] * np.arange(1, 4)[:, None, None]
    masks = nsp.sampling_mask((32, 32), acceleration=2, frames=3)
    text = nsp.reconstruct(to_kspace(frames), masks, series_axis=0).methods_text()
    assert "local low-rank" in text and "sparsifying transform" not in text
