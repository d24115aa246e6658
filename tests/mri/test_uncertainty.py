"""A reconstruction's own estimate of its error."""

import numpy as np
import pytest
from scenes import coil_kspace, complex_normal, phantom, picture, rms

import napari_sparsify as nsp
from napari_sparsify.mri.fourier import to_kspace

BODY = phantom(96, 96) * picture(96) / 100


def is_near(result, truth, factor=1.6):
    return 1 / factor < rms(result.uncertainty) / rms(result.rss - np.abs(truth)) < factor


@pytest.mark.parametrize("pattern", ["random", "lines"])
@pytest.mark.parametrize("coils", [1, 4])
def test_it_has_the_size_of_the_true_error(pattern, coils):
    kspace = coil_kspace(BODY, coils) if coils > 1 else to_kspace(BODY)[None]
    kspace = kspace + 0.005 * complex_normal(kspace.shape)
    mask = nsp.sampling_mask((96, 96), pattern, acceleration=3)
    result = nsp.reconstruct(kspace, mask, coil_axis=0, method="dct")
    assert result.uncertainty.shape == result.image.shape and is_near(result, BODY)


def test_a_full_scan_has_only_its_noise():
    body = 1 + 0 * BODY
    kspace = to_kspace(body) + 0.05 * complex_normal((96, 96))
    assert is_near(nsp.reconstruct(kspace), body, 1.15)


def test_of_a_series():
    frames = BODY[::2, ::2] * np.exp(-np.arange(6) / 5)[:, None, None] ** (1 + BODY[::2, ::2].real)
    masks = [nsp.sampling_mask((48, 48), "lines", acceleration=3, rng=n) for n in range(6)]
    result = nsp.reconstruct(to_kspace(frames), np.array(masks), series_axis=0)
    assert result.uncertainty.shape == frames.shape and is_near(result, frames, 2)


ROWS, COLUMNS = np.indices((96, 96)) - 48


@pytest.mark.parametrize(
    ("lines", "shift"),
    [(ROWS > 8, (2, 0)), (ROWS < -10, (0, 2)), (np.abs(ROWS - 9) < 2, (3, 2))],
    ids=["jolt along y", "jolt along x", "twitch"],
)
def test_lines_that_were_acquired_elsewhere_are_noticed(lines, shift):
    kspace = coil_kspace(BODY, 6) + 0.005 * complex_normal((6, 96, 96))
    moved = kspace * np.exp(2j * np.pi * lines * (ROWS * shift[0] + COLUMNS * shift[1]) / 96)
    result = nsp.reconstruct(moved, (ROWS % 2 == 0) | (np.abs(ROWS) < 8), coil_axis=0, method="dct")
    assert result.failed and "lines of k-space disagree" in result.notes[0]
    assert is_near(result, BODY)


def test_a_still_body_has_no_jolt_whatever_its_phase():
    fat = np.abs(np.hypot(ROWS / 40, COLUMNS / 34) - 0.95) < 0.05
    fields = [np.exp(1j * turn * (ROWS**2 + 9 * COLUMNS) / 400) for turn in (0, 1, 3)]
    bodies = [(BODY + 2 * fat * np.exp(1j * angle)) * f for angle in (0, 1.6, 3) for f in fields]
    bodies += [np.abs(BODY) * np.exp(1j * np.angle(complex_normal(BODY.shape))), fat + 0j]
    for body in bodies:
        assert not nsp.reconstruct(to_kspace(body) + 0.005 * complex_normal(body.shape)).failed
