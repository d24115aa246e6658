"""Denoising folders."""

import csv
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scenes import noisy, picture, rms
from vendor_files import counts, write_czi, write_dicom, write_ome_zarr

import napari_sparsify as nsp


@pytest.fixture
def folder(tmp_path):
    source = tmp_path / "raw"
    source.mkdir()
    for seed, name in enumerate(["=control.tif", "treated.TIFF"]):
        counts = np.random.default_rng(seed).poisson(picture(128) / (8 - 4 * seed))
        tifffile.imwrite(source / name, counts.astype(np.uint16))
    (source / "broken.tif").write_bytes(b"II*\0not an image")
    (source / "._treated.TIFF").write_bytes(b"left by macOS")
    return source


@pytest.mark.parametrize("share", ["none", "noise", "model", "both"])
def test_a_folder_carries_on_resumes_and_never_overwrites(folder, tmp_path, share):
    def statuses(**options):
        rows = nsp.denoise_folder(
            folder, tmp_path / "out", method="orthonormal", share=share, **options
        )
        return [row["status"] for row in rows]

    assert statuses() == ["done", "failed", "done"]
    output = tmp_path / "out" / "treated.denoised.ome.tif"
    first = tifffile.imread(output)
    assert rms(first - picture(128) / 4) < 2.2
    output.unlink()
    assert statuses() == ["already done", "failed", "done"]
    assert statuses(strength=2) == ["failed"] * 3
    assert_array_equal(tifffile.imread(output), first)
    with (tmp_path / "out" / "denoise-log.csv").open(encoding="utf-8-sig") as file:
        log = list(csv.DictReader(file))
    assert len(log) == 9 and log[0]["file"] == "'=control.tif" and "broken.tif" in log[1]["note"]
    assert (log[0]["sigma"] == log[2]["sigma"]) == (share in ("noise", "both"))


def test_a_folder_follows_each_file_s_axes(tmp_path):
    volume = noisy(np.zeros((5, 2, 24, 24))).astype(np.float32)
    metadata = {"axes": "ZCYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, resolution=(2, 2), metadata=metadata)
    with tifffile.TiffWriter(tmp_path / "b.tif") as writer:
        for frame in volume[:, 0]:
            writer.write(frame)
    nsp.denoise_folder(tmp_path, tmp_path, method="dct")
    image = nsp.read_image(tmp_path / "a.denoised.ome.tif")
    assert [(a.name, a.step) for a in image.axes] == [("z", 2), ("c", None), ("y", 0.5), ("x", 0.5)]
    expected = nsp.denoise(
        volume, method="dct", axes=(0, 2, 3), channel_axis=1, spacing=(2, 0.5, 0.5)
    )
    assert_array_equal(image, expected.image)
    assert_array_equal(
        tifffile.imread(tmp_path / "b.denoised.ome.tif"),
        nsp.denoise(volume[:, 0], method="dct").image,
    )


def test_voxel_sizes_in_mixed_units_or_left_out(tmp_path):
    volume = noisy(np.zeros((4, 24, 24))).astype(np.float32)
    plane = {"axes": "ZYX"} | {
        f"PhysicalSize{x}{u}": v for x in "YX" for u, v in (("", 100), ("Unit", "nm"))
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", volume, metadata=plane | {"PhysicalSizeZ": 0.5})
    tifffile.imwrite(tmp_path / "b.ome.tif", volume, metadata=plane, compression="lzw")
    nsp.denoise_folder(tmp_path, tmp_path, method="dct")
    first, second = (nsp.read_image(tmp_path / f"{name}.denoised.ome.tif").axes for name in "ab")
    assert [(a.step, a.unit) for a in first] == [(0.5, "µm"), (100, "nm"), (100, "nm")]
    assert [axis.step for axis in second] == [None, 100, 100]


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=str)
def test_a_stack_that_was_cut_short_fails(tmp_path, kind):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noisy(np.zeros((6, 32, 32))).astype(np.float32), **kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert nsp.denoise_folder(tmp_path, tmp_path, method="dct")[0]["status"] == "failed"


def test_every_format_scene_and_subfolder_gets_a_row(tmp_path):
    source = tmp_path / "raw"
    (source / "deeper").mkdir(parents=True)
    write_czi(source / "a.czi", counts(2, 1, 2, 1, 16, 16))
    write_ome_zarr(source / "b.zarr", counts(1, 2, 1, 16, 16), "0.5")
    nibabel.Nifti1Image(counts(16, 16, 4), np.eye(4)).to_filename(source / "c.nii")
    PIL.Image.fromarray(counts(16, 16)).save(source / "d.png")
    write_dicom(source / "deeper", counts(2, 16, 16))
    (source / "notes.txt").write_text("text")
    rows = nsp.denoise_folder(source, tmp_path / "out", method="dct")
    assert [row["output"] for row in rows] == [
        *("a.scene0.denoised.ome.tif", "a.scene1.denoised.ome.tif", "b.denoised.ome.zarr"),
        *("c.denoised.nii.gz", "d.denoised.ome.tif", "", ""),
    ]
    assert "recursive" in rows[-2]["note"] and "not a known kind" in rows[-1]["note"]
    rows = nsp.denoise_folder(source, tmp_path / "out", method="dct", recursive=True)
    assert [row["status"] for row in rows] == ["already done"] * 5 + ["done"] + ["skipped"] * 2
    assert nsp.read_image(tmp_path / "out" / rows[5]["output"]).shape == (2, 16, 16)


def put(path, sigma, depth=None):
    path.parent.mkdir(exist_ok=True)
    clean = picture() if depth is None else np.stack([picture()] * depth)
    axes = {"axes": "ZYX"[-clean.ndim :], "spacing": 1, "unit": "um"}
    image = noisy(clean, sigma, sum(path.name.encode())).astype("f4")
    tifffile.imwrite(path, image, imagej=True, metadata=axes)


def test_shared_noise_stands_for_each_file(tmp_path):
    for well in range(12):
        put(tmp_path / "a" / f"{well:02}_control.tif", 25)
        put(tmp_path / "a" / f"{well:02}_treated.tif", 5)
    put(tmp_path / "b" / "later.tif", 12)
    options = {"share": "both", "method": "orthonormal"}
    rows = nsp.denoise_folder(tmp_path / "a", tmp_path / "out", **options)
    rows += nsp.denoise_folder(tmp_path / "b", tmp_path / "out", **options)
    assert [float(row["sigma"]) for row in rows] == pytest.approx([25, 5] * 12 + [12], rel=0.15)
    assert "unlike" in rows[-1]["note"]
    with pytest.raises(ValueError, match="other settings"):
        nsp.denoise_folder(tmp_path / "b", tmp_path / "out", patch_size=5, **options)


def test_flat_files_volumes_and_a_crash_s_leftovers_share_a_folder(tmp_path):
    for name, depth in (("a", None), ("b", 6), ("c", None)):
        put(tmp_path / "raw" / f"{name}.tif", 10, depth)
    (tmp_path / "a.denoised.ome.tif").write_bytes(b"II*\0")
    rows = nsp.denoise_folder(tmp_path / "raw", tmp_path, share="both", method="orthonormal")
    assert [row["status"] for row in rows] == ["failed", "done", "done"]


def test_two_runs_into_one_folder_overwrite_nothing(tmp_path):
    for name, sigma in (("a", 5), ("b", 25)):
        put(tmp_path / name / "x.tif", sigma)
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda name: nsp.denoise_folder(tmp_path / name, tmp_path / "out"), "ab")
        assert sorted(rows[0]["status"] for rows in runs) == ["done", "failed"]
