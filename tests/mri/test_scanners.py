"""Interleaved lines, gradient delays, folded bodies, and reconstructions that fail."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import along_spokes, coil_kspace, coil_maps, complex_normal, phantom, picture, rms

import napari_sparsify as nsp
from napari_sparsify.app.registry import review
from napari_sparsify.app.tools.reconstruct import RECONSTRUCT
from napari_sparsify.io.cfl import read_cfl
from napari_sparsify.mri.calibration import aliased_copies
from napari_sparsify.mri.delays import gradient_delays
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.fourier import root_sum_of_squares, to_image, to_kspace

pytestmark = pytest.mark.usefixtures("one_thread")

BODY = phantom(48, 48) * (0.5 + picture(48) / 255)
FRAMES, ROWS = np.arange(16)[:, None, None], np.arange(48)[:, None]
NOISE = 0.007
POOL = np.hypot(ROWS - 22, ROWS.T - 26)


def interleaved(series, every):
    kspace = coil_kspace(series, 8)
    kspace = kspace + NOISE * complex_normal(kspace.shape) / np.sqrt(2)
    mask = (ROWS - FRAMES) % every == 0
    result = nsp.reconstruct(kspace * mask[:, None], axes=("frame", "coil", "y", "x"))
    assert not result.failed
    return np.abs(result.image)


def test_an_interleaved_bolus_keeps_its_peak():
    series = BODY * (1 + 2 * (POOL < 6) * np.exp(-(((FRAMES - 8) / 3) ** 2)))
    image, truth = interleaved(series, 4), np.abs(series)
    assert image[8, POOL < 4].mean() == pytest.approx(truth[8, POOL < 4].mean(), rel=0.05)
    assert rms(image - truth) < 0.56 * NOISE


def test_a_still_scene_with_a_drifting_phase_has_no_ghosts():
    image = interleaved(BODY * np.exp(0.1j * FRAMES), 8)
    kspace = coil_kspace(BODY, 8) + NOISE * complex_normal((8, 48, 48)) / 2
    time_average = root_sum_of_squares(to_image(kspace))
    assert rms(image - np.abs(BODY)) < 0.47 * rms(time_average - np.abs(BODY))


def radial(delays, coils=4, ramp=0.0, count=34):
    angles = np.arange(count) * np.pi * (5**0.5 - 1) / 2
    steps = np.stack([np.sin(angles), np.cos(angles)], axis=-1)[:, None] / 96
    nominal = (np.arange(96) - 48)[:, None] * steps
    sampler = TrajectorySampler((nominal + steps @ delays).reshape(-1, 2), BODY.shape)
    images = coil_maps(BODY.shape, coils) * BODY * np.exp(1j * ramp * ROWS)
    data = sampler.forward(images).reshape(coils, count, 96)
    return along_spokes(data + 0.003 * complex_normal(data.shape), nominal, BODY.shape)


@pytest.mark.parametrize(("coils", "ramp", "count"), [(4, 0, 34), (1, 0.08, 34), (4, 0, 8)])
def test_delays_are_measured_and_none_are_made_up(coils, ramp, count):
    for delays in ([[0.6, 0], [0, 0.3]], [[-2, 0.3], [0.3, 1.8]]):
        found = gradient_delays(radial(np.array(delays), coils, ramp, count))
        assert_allclose(found, delays, atol=0.03)
    assert gradient_delays(radial(np.zeros((2, 2)), coils, ramp, count)) is None


def test_delays_are_corrected_and_reported_or_else_the_fit_fails():
    exact, delayed = (radial(np.diag(own)) for own in ([0, 0], [1.5, 0.7]))
    best, result = map(nsp.reconstruct, (exact, delayed))
    errors = [rms(np.abs(own.image) - np.abs(BODY)) for own in (best, result)]
    assert errors[1] < 1.1 * errors[0] and not best.notes and not result.failed
    assert "1.50 along y, 0.70 along x" in result.notes[0] and best.gradient_delays is None
    ignored = nsp.reconstruct(delayed, gradient_delays=None)
    assert ignored.failed and "FAILED" in repr(ignored) and "trajectory" in ignored.notes[0]
    assert RECONSTRUCT.summary(review(ignored), "", with_offers=False).startswith(
        "The reconstruction failed"
    )


def test_a_spiral_has_no_delays_to_find():
    scan, turns = radial(np.eye(2)), np.linspace(0, 1, 96)
    spiral = turns / 2 * np.exp(2j * np.pi * (3 * turns + np.arange(34)[:, None] / 34))
    assert (
        gradient_delays(replace(scan, trajectory=np.stack([spiral.real, spiral.imag], -1))) is None
    )


def test_wrong_maps_and_hopeless_sampling_fail_and_mere_noise_does_not():
    kspace, mask = coil_kspace(BODY), nsp.sampling_mask(BODY.shape, "lines", acceleration=2)
    wrong = nsp.reconstruct(kspace, mask, coil_axis=0, maps=coil_maps(BODY.shape)[::-1])
    assert wrong.failed and "coil maps" in wrong.notes[0]
    assert "more copies" in nsp.reconstruct(to_kspace(BODY), ROWS % 2 == 0).notes[0]
    for sigma in (0.01, 0.3):
        noisy = kspace + sigma * complex_normal(kspace.shape)
        assert not nsp.reconstruct(noisy, mask, coil_axis=0).failed


def test_the_picture_that_is_scored_holds_all_of_a_folded_body():
    # The halves have unrelated phases, so that no one smooth map can stand for their sum.
    rough = np.exp(1j * np.angle(complex_normal((96, 64))))
    wide = coil_maps((96, 64), 8) * phantom(96, 64) * rough
    kspace = to_kspace(np.pad(wide, [(0, 0), (24, 24), (0, 0)]).reshape(8, 3, 48, 64).sum(axis=1))
    truth = root_sum_of_squares(to_image(kspace))
    result = nsp.reconstruct(kspace, coil_axis=0, reference=truth)
    error = rms(np.abs(result.image) - truth)
    assert error < 0.001 * rms(truth) and "folds over" in result.notes[0]
    assert result.metrics["psnr"] == pytest.approx(20 * np.log10(truth.max() / error), abs=0.01)


@pytest.mark.parametrize("name", ["contrast", "dynamic", "te", "set", "encoding", None])
def test_a_series_stays_one_in_the_result_and_its_files(name, tmp_path):
    options = {"axes": (name, "y", "x")} if name else {"series_axis": 0}
    result = nsp.reconstruct(to_kspace(BODY * FRAMES[1:4]), **options)
    assert result.settings["series_axis"] == 0 and result.axes[0].role == "series"
    result.save(tmp_path / "a.ome.tif")
    result.save(tmp_path / "a.cfl")
    saved = nsp.read_image(tmp_path / "a.ome.tif")
    assert saved.axes[0].role == "series" and saved.dtype.kind == "f"
    assert read_cfl(tmp_path / "a.cfl").shape[10] == 3


def test_air_is_no_failure_and_frames_that_are_solved_apart_stay_folded():
    mask = nsp.sampling_mask((64, 64), "lines", acceleration=3)
    for seed in range(4):
        assert not nsp.reconstruct(complex_normal((64, 64), seed), mask).failed
    turns = to_kspace(BODY) * ((ROWS - FRAMES[:2]) % 2 == 0)
    assert nsp.reconstruct(turns, axes=("frame", "y", "x"), series_axis=None).failed


def test_frames_interleave_though_a_second_series_shares_their_lines():
    series = BODY * np.exp(1j * np.arange(2)[:, None, None] * (POOL < 6)) * np.ones((6, 1, 1, 1))
    mask = ((ROWS - FRAMES[:6]) % 3 == 0)[:, None]
    result = nsp.reconstruct(to_kspace(series) * mask, axes=("frame", "set", "y", "x"))
    assert rms(np.abs(result.image) - np.abs(BODY)) < 0.005 * rms(BODY)


@pytest.mark.parametrize(("coils", "every", "fails"), [(2, 2, False), (3, 4, True), (8, 12, True)])
def test_a_lattice_fails_if_it_has_more_copies_than_there_are_coils(coils, every, fails):
    rows, columns = np.indices((96, 48))
    mask = (rows % every == 0) | (np.abs(rows - 48) < 8)
    partial = mask & (rows > 23) & (columns > 11)
    for own in (mask, partial):
        result = nsp.reconstruct(coil_kspace(phantom(96, 48), coils), own, coil_axis=0)
        assert result.failed == fails == (f"{every} for {coils}" in "".join(result.notes))


def test_a_body_that_is_wider_than_the_image_is_cropped_from_the_whole_field():
    narrow = phantom(24, 24)
    for body, is_wide in ((BODY, True), (np.pad(narrow, 12), False)):
        angles, along = np.arange(60)[:, None] * np.pi / 60, np.arange(-24, 24) / 48
        points = np.stack([np.sin(angles) * along, np.cos(angles) * along], axis=-1)
        sampler = TrajectorySampler(points.reshape(-1, 2), body.shape)
        samples = sampler.forward(coil_maps(body.shape) * body).reshape(4, 60, 48)
        result = nsp.reconstruct(along_spokes(samples, points, narrow.shape))
        assert result.image.shape == narrow.shape and not result.failed
        assert result.scan.grid == (body if is_wide else narrow).shape
        assert ("larger than the image" in "".join(result.notes)) == is_wide
        if is_wide:
            assert rms(np.abs(result.image) - np.abs(body[12:36, 12:36])) < 0.008
            assert nsp.reconstruct(result.scan, maps=result.maps).image.shape == narrow.shape


def test_only_a_spiral_is_told_of_off_resonance():
    turns = np.linspace(0, 1, 300)
    spiral = turns / 2 * np.exp(2j * np.pi * (4 * turns + np.arange(6)[:, None] / 6))
    points = np.stack([spiral.real, spiral.imag], -1)
    samples = TrajectorySampler(points.reshape(-1, 2), BODY.shape).forward(BODY[None])
    scan = along_spokes(samples.reshape(1, 6, 300), points, BODY.shape)
    assert "off-resonance" in nsp.reconstruct(scan, method="sense").notes[-1]
    assert nsp.reconstruct(radial(np.zeros((2, 2))), method="sense").notes == ()
    with pytest.raises(ValueError, match="add them to the trajectory"):
        nsp.reconstruct(scan, gradient_delays=np.eye(2))


def test_a_few_random_lines_are_no_lattice():
    for side, seed in np.ndindex(3, 40):
        shape = (48 + 16 * side, 64)
        assert aliased_copies(nsp.sampling_mask(shape, "lines", acceleration=4, rng=seed)) == 1
