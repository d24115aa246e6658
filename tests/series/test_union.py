"""The union of space-time transforms: what it learns, how it is reused, and what it leaves."""

import itertools

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import field, firing, noisy, rms, shot
from scipy import ndimage

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.denoising import cutting
from napari_sparsify.papers.union_of_transforms import learn_classes, parities
from napari_sparsify.series import comparison
from napari_sparsify.series.clips import PatchGrid
from napari_sparsify.series.trajectories import paths_through

pytestmark = pytest.mark.usefixtures("one_thread")

NAMED = {"axis_names": "TYX"}


def drawn(places, width, side):
    """Gaussian spots with a peak of 1, at (frames, spots, 2)."""
    down, across = np.exp(
        -0.5 * ((np.arange(side) - np.moveaxis(places, -1, 0)[..., None]) / width) ** 2
    )
    return down.mT @ across


def vesicles(seed, frames=80, side=64):
    rng = np.random.default_rng(seed)
    speeds = ndimage.gaussian_filter1d(rng.normal(0, 3, (frames, 16, 2)), 8, axis=0)
    return 2 + 6 * drawn((rng.uniform(0, side, (16, 2)) + speeds.cumsum(axis=0)) % side, 1.3, side)


def kneaded(frames=40, side=64):
    """A texture whose parts swing to and fro, each in its own way."""
    swing = np.sin(np.arange(frames) / 7)[:, None, None, None]
    places = 16 + np.indices((side, side)) + 4 * swing * [field(16, side, n) for n in (1, 2)]
    return np.array([ndimage.map_coordinates(field(1.3, side + 32), own) for own in places])


@pytest.fixture(scope="module")
def moving():
    clean = vesicles(0)
    movie = shot(clean)
    return clean, movie, nsp.denoise(movie, **NAMED)


def test_classes_find_the_subspaces_of_a_mixture_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    cosines = np.argwhere(np.ones((2, 4, 4)))
    cosines = cosines[np.argsort(parities(cosines), kind="stable")]
    planes = np.linalg.qr(rng.normal(size=(2, 32, 2)))[0].mT
    clean = np.concatenate([4 * rng.normal(size=(6000, 2)) @ plane for plane in planes])
    errors = {}
    for name, signal, count in (("one", clean, 1), ("four", clean, 4), ("noise", 0 * clean, 4)):
        patches = np.float32(rng.normal(signal))
        classes = next(itertools.islice(learn_classes(patches, cosines, count, rng), 30, None))
        errors[name] = np.mean((classes.denoised(patches)[0] - signal) ** 2)
        assert_allclose(classes.transforms @ classes.transforms.mT, [np.eye(32)] * count, atol=1e-4)
    # Told each patch's plane, a filter would keep 2 / 32 of the noise.
    assert errors["four"] < 0.08 and errors["one"] > 0.12 and errors["noise"] < 0.03


@pytest.mark.parametrize(
    ("shape", "patch"),
    [((6, 21, 30), (6, 8, 8)), ((3, 5, 9), (6, 8, 8)), ((4, 7, 12, 13), (4, 4, 6, 6))],
)
@pytest.mark.parametrize("stride", [3, 4])
def test_patches_rebuild_their_clip(shape, patch, stride):
    clip = np.random.default_rng(0).standard_normal(shape, np.float32)
    grid = PatchGrid(patch, shape, stride, (5,) * (len(shape) - 1))
    assert_allclose(grid.rebuilt(grid.cosines(clip)), clip, atol=1e-5)


def test_paths_follow_a_drift_and_stay_put_in_a_still_scene():
    texture, rows = 2 * field(1.5, 96), np.arange(64)[:, None]
    for speed in (0.6, 0):
        frames = [ndimage.shift(texture, (speed * t, 0))[16:80, 16:80] for t in range(-5, 5)]
        paths = paths_through(np.float32(noisy(frames, 1)))
        moved = (paths.sources // 64 % 64 - rows + paths.beyond[0])[:, 12:-12, 12:-12]
        assert rms(moved - speed * np.arange(-5, 5)[:, None, None]) < 0.11


def test_classes_beat_one_transform_and_serve_another_recording(moving, tmp_path):
    clean, movie, result = moving
    one = nsp.learn(movie, method="union", n_classes=1, **NAMED)
    assert rms(result.image - clean) < 0.9 * rms(
        nsp.denoise(movie, model=one, **NAMED).image - clean
    )
    nsp.learn(shot(vesicles(1), 1), method="union", **NAMED).save(tmp_path / "union.npz")
    reused = nsp.denoise(movie, model=tmp_path / "union.npz", **NAMED)
    assert rms(reused.image - clean) < 1.06 * rms(result.image - clean)
    assert reused.union.kind == "union" and "union" in reused.settings["model"]
    assert "learned beforehand" in reused.methods_text()


def test_a_result_holds_its_union_and_where_each_class_was_used(moving, tmp_path):
    clean, _, result = moving
    union, classes = result.union, result.classes
    assert union is result.models[-1] and isinstance(union, nsp.Model)
    assert classes.shape == clean.shape and {*classes.flat} <= {*range(1, len(union.classes) + 1)}
    assert classes[clean > 5].mean() > classes[clean < 2.01].mean() + 1.5
    assert union.mosaic().shape[0] == union.patch_shape[0] and union.plot().axes
    assert union.describe() in result.methods_text()
    union.save(tmp_path / "union.npz")
    again = nsp.load_model(tmp_path / "union.npz")
    assert_array_equal(again.mosaic(), union.mosaic())
    assert repr(again) == repr(union)


def test_lazy_and_saved_results_give_the_same_union_and_classes(monkeypatch, tmp_path):
    monkeypatch.setattr(cutting, "MOST_FRAMES", 24)
    movie, options = shot(vesicles(2, 40, 40)), {"method": "orthonormal", **NAMED}
    result, lazy = (nsp.denoise(own, **options) for own in (movie, da.from_array(movie, 16)))
    result.save(tmp_path / "result.ome.tif")
    assert len(lazy.models) == 1 and result.classes.all()
    for other in (lazy, nsp.load_result(tmp_path / "result.ome.tif", movie)):
        assert_array_equal(other.union.matrix, result.union.matrix)
        assert_array_equal(other.classes, result.classes)


def test_patches_follow_tissue_that_flows_but_not_cells_that_fire():
    clean = kneaded()
    movie = noisy(clean, 1)
    result = nsp.denoise(movie, motion=None, **NAMED)
    fixed = nsp.denoise(movie, motion=None, method="orthonormal", **NAMED)
    assert result.union.follows_motion and rms(result.image - clean) < 0.85 * rms(
        fixed.image - clean
    )
    assert not nsp.learn(shot(firing()[0]), method="union", **NAMED).follows_motion


def test_beads_diffuse_as_fast_as_they_did():
    starts = 12 + 22 * np.argwhere(np.ones((4, 4)))
    walks = starts + np.random.default_rng(0).normal(0, 0.5, (80, 16, 2)).cumsum(axis=0)
    clean = drawn(walks, 2, 90)

    def diffusion(movie):
        found = walks.copy()
        for _ in range(12):  # the centroid under a window that follows it
            offsets = np.arange(90) - np.moveaxis(found, -1, 0)[..., None]
            down, across = np.exp(-0.5 * (offsets / 2) ** 2)
            total, y, x = (
                np.einsum("tky,tyx,tkx->tk", a, movie, b, optimize=True)
                for a, b in (
                    (down, across),
                    (down * offsets[0], across),
                    (down, across * offsets[1]),
                )
            )
            found += np.stack([y, x], -1) / total[..., None]
        lags = range(1, 11)
        return np.polyfit(lags, [np.mean((found[k:] - found[:-k]) ** 2) for k in lags], 1)[0]

    image = nsp.denoise(noisy(clean, 0.55), **NAMED).image
    assert diffusion(image) / diffusion(clean) == pytest.approx(1, abs=0.07)


def test_a_growing_colony_leaves_no_squares_dark_spots_or_ghost():
    y, x = np.indices((96, 96))
    clean = np.array(
        [(abs(x - 56 - 0.3 * (y - 48)) < 6) & (abs(y - 48) < 4 + t) for t in range(44)]
    )
    clean = 0.5 + 4 * ndimage.gaussian_filter(clean * 1.0, (0, 1.5, 1.5))
    image = nsp.denoise(shot(clean), **NAMED).image
    steps = np.sqrt(np.mean(np.diff((image - image.mean(axis=0))[:, :, :30]) ** 2, axis=(0, 1)))
    # The noise there is 0.7. A frame's outermost columns keep a little more of it than the others.
    assert steps.max() < 0.008 and image.min() > 0.26
    future = (clean[-1] > 4) & (abs(y - 48) > 24)
    assert abs(image[:10, future].mean() - 0.5) < 0.02


def test_boxes_meet_without_a_seam(moving, monkeypatch):
    _, movie, result = moving
    whole = nsp.denoise(movie, model=result.union, motion=None, **NAMED).image
    monkeypatch.setitem(comparison._BOX, 2, (32, 32, 32))
    assert (
        rms(nsp.denoise(movie, model=result.union, motion=None, **NAMED).image - whole)
        < 0.02 * result.noise.sigma
    )


@pytest.mark.parametrize(
    ("names", "most"), [("TZYX", 0.19), ("TYXS", 0.21), ("TCYX", 0.28), ("complex", 0.23)]
)
def test_volumes_colours_channels_and_complex_values(names, most):
    flat = vesicles(3, 24, 40)
    clean = {
        "TZYX": np.stack([flat * (1 - abs(z - 3) / 6) for z in range(6)], 1),
        "TYXS": np.stack([flat, flat / 2, 8 - flat], -1),
        "TCYX": np.stack([flat, flat[::-1]], 1),
        "complex": flat * np.exp(0.05j * np.arange(40)),
    }[names]
    movie = noisy(clean.real, 1) + (1j * noisy(clean.imag, 1, 1) if names == "complex" else 0)
    options = {"axis_names": "TYX" if names == "complex" else names}
    union = nsp.learn(movie, method="union", **options)
    result = nsp.denoise(movie, model=union, **options)
    assert len(union.patch_shape) == 3 + (names == "TZYX") and union.mosaic().ndim == 3
    assert rms(result.image - clean) < most * rms(movie - clean)
    assert result.classes.shape == movie.shape and result.classes.all()


def test_settings_masks_lists_and_the_command(moving, tmp_path):
    movie, mask = moving[1][:14], np.indices((64, 64))[0] < 40
    union = nsp.learn(
        [movie, movie[::-1]], method="union", patch_size=(5, 6, 7), n_classes=3, mask=mask, **NAMED
    )
    assert union.patch_shape == (5, 6, 7) and len(union.classes) == 3
    spoilt = np.where(mask, movie, 1e3 * movie)
    masked, same = (
        nsp.learn(m, method="union", patch_size=6, n_classes=3, mask=mask, **NAMED)
        for m in (movie, spoilt)
    )
    assert masked.patch_shape[1:] == (6, 6)
    assert_array_equal(masked.matrix, same.matrix)
    np.save(tmp_path / "movie.npy", movie)
    paths = [str(tmp_path / name) for name in ("movie.npy", "union.npz")]
    assert main(["learn", *paths, "--method", "union", "--n-classes", "2"]) == 0
    assert len(nsp.load_model(paths[1]).classes) == 2


@pytest.mark.parametrize(("side", "most"), [(2, 0.34), (3, 0.26)])
def test_patches_smaller_than_the_stride_cover_every_pixel(moving, side, most):
    clean, movie = moving[0][:12], moving[1][:12]
    union = nsp.learn(movie, method="union", patch_size=side, **NAMED)
    image = nsp.denoise(movie, model=union, method="orthonormal", **NAMED).image
    assert rms(image - clean) < most * rms(movie - clean)


def test_misuse_is_refused_with_its_cause(moving, tmp_path):
    _, movie, result = moving
    union = result.union
    for message, act in {
        "has no series": lambda: nsp.learn(movie[0], method="union"),
        "nothing to learn": lambda: nsp.learn(0 * movie, method="union", **NAMED),
        "has no union": lambda: nsp.denoise(movie[:8], method="dct").classes,
        "leave model= out": lambda: nsp.denoise(movie[0], model=union),
        "flat frames": lambda: nsp.denoise(
            movie[:40, None].repeat(4, axis=1), model=union, axis_names="TZYX", axes=(1, 2, 3)
        ),
        "cannot use a 'union'": lambda: nsp.denoise(movie, model=union, method="dct"),
        "sparsity= does not apply": lambda: nsp.learn(movie, method="union", sparsity=3),
        "n_classes= does not apply": lambda: nsp.learn(movie[0], n_classes=3),
        "frames first": lambda: nsp.learn(movie, method="union", patch_size=(8, 8)),
        "gives no codes": lambda: union.approximate(movie),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            act()
    union.save(path := tmp_path / "union.npz")
    stored = dict(np.load(path))
    np.savez(path, **stored | {"cosines": stored["cosines"] + 8})
    with pytest.raises(ValueError, match="damaged"):
        nsp.load_model(path)


def test_the_methods_text_names_only_what_ran():
    movie = noisy(np.stack([100 * field(3, 32)] * 6))
    texts = {m: nsp.denoise(movie, method=m, **NAMED).methods_text() for m in ("nonlocal", "dct")}
    assert "union of" in texts["nonlocal"] and "6 frames and 8×8" in texts["nonlocal"]
    assert "union of" not in texts["dct"]
    assert "blended" not in nsp.denoise(movie[:2, :8, :8], series_axis=0, sigma=15).methods_text()
