"""OME-TIFF output, and folders of TIFFs."""

import csv

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scenes import noisy, picture, rms

import napari_sparsify as nsp
from napari_sparsify.core.tiff import read_tiff, saved_settings


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("shape", "options", "axes", "order"),
    [
        ((3, 40, 40), {}, "TYX", (0, 1, 2)),
        ((40, 40, 3), {}, "YXS", (0, 1, 2)),
        ((2, 4, 20, 20), {"axes": (1, 2, 3), "channel_axis": 0}, "CZYX", (0, 1, 2, 3)),
        ((20, 20, 2), {"channel_axis": 2}, "CYX", (2, 0, 1)),
    ],
)
def test_saved_images_keep_their_axes_voxel_size_and_settings(
    tmp_path, wrap, shape, options, axes, order
):
    image = wrap(noisy(np.zeros(shape)).astype(np.float32))
    result = nsp.denoise(image, method="dct", spacing=[0.25] * len(shape), **options)
    result.save(tmp_path / "résultat.ome.tif")
    saved, calibration = read_tiff(tmp_path / "résultat.ome.tif")
    assert_array_equal(saved, np.asarray(result).transpose(order))
    assert (calibration.axes, calibration.spacing[axes.index("X")], calibration.unit) == (
        axes,
        0.25,
        "µm",
    )
    with tifffile.TiffFile(tmp_path / "résultat.ome.tif") as tiff:
        assert saved_settings(tiff) == {
            "napari-sparsify": nsp.__version__,
            "settings": result.settings,
        }


def test_an_integer_export_reports_clipping(tmp_path):
    result = nsp.denoise(noisy(picture() * 2 - 50), method="dct")
    outside = np.count_nonzero((np.rint(result.image) < 0) | (np.rint(result.image) > 255))
    with pytest.warns(UserWarning, match=f"{outside} pixels"):
        assert result.save(tmp_path / "a.ome.tif", dtype=np.uint8) == outside > 0
    assert_array_equal(
        tifffile.imread(tmp_path / "a.ome.tif"), np.clip(np.rint(result.image), 0, 255)
    )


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
    assert rms(first - picture(128) / 4) < 3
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
    image, calibration = read_tiff(tmp_path / "a.denoised.ome.tif")
    assert (calibration.axes, calibration.spacing) == ("ZCYX", (2, 1, 0.5, 0.5))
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
    first, second = (read_tiff(tmp_path / f"{name}.denoised.ome.tif")[1] for name in "ab")
    assert (first.spacing, first.unit) == (pytest.approx((500, 100, 100)), "nm")
    assert second.unknown == "Z"


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=str)
def test_a_stack_that_was_cut_short_fails(tmp_path, kind):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noisy(np.zeros((6, 32, 32))).astype(np.float32), **kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert nsp.denoise_folder(tmp_path, tmp_path, method="dct")[0]["status"] == "failed"
