"""The command line."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from raw_files import write_cfl
from scenes import coil_kspace, coil_maps, noisy, phantom, picture, rms
from vendor_files import counts, write_czi, write_dicom

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.cli.options import as_options, value_of
from napari_sparsify.io.cfl import read_cfl

COMMAND = [sys.executable, "-m", "napari_sparsify"]


@pytest.fixture
def sparsify(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has a.tif, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", noisy(picture(48) + 100).astype("u2"))
    return lambda words: (main(words.split()), *capsys.readouterr())


@pytest.mark.parametrize("ending", [".ome.tif", ".ome.zarr", ".nii.gz", ".npy"])
def test_it_gives_what_the_function_gives_and_overwrites_only_when_told(sparsify, ending):
    words = f"denoise a.tif b{ending} --method orthonormal --strength 1.5 --patch-size 6,4"
    status, printed, _ = sparsify(words)
    expected = nsp.denoise(
        tifffile.imread("a.tif"), method="orthonormal", strength=1.5, patch_size=(6, 4)
    )
    assert status == 0 and "Noise(σ" in printed
    status, _, error = sparsify(f"denoise a.tif b{ending}")
    assert status == 1 and "--overwrite" in error
    assert_array_equal(nsp.read_image(f"b{ending}"), expected.image)
    assert sparsify(f"denoise a.tif b{ending} --overwrite --quiet --strength 0") == (0, "", "")
    assert_array_equal(nsp.read_image(f"b{ending}"), tifffile.imread("a.tif"))


def test_a_model_is_learned_and_used_and_the_type_is_kept(sparsify):
    assert sparsify("learn a.tif m.npz --n-iter 3")[0] == 0
    assert_array_equal(
        nsp.load_model("m.npz").matrix, nsp.learn(tifffile.imread("a.tif"), n_iter=3).matrix
    )
    assert sparsify("denoise a.tif b.ome.tif --model m.npz --dtype input --magnitude")[0] == 0
    saved = nsp.read_image("b.ome.tif")
    assert saved.dtype == np.uint16 and saved.settings["magnitude"] and "model" in saved.settings


def test_a_folder_of_mixed_formats_names_what_failed(sparsify, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "a.tif").rename("in/a.tif")
    write_czi(tmp_path / "in/b.czi", counts(2, 1, 1, 1, 20, 20))
    (tmp_path / "in/cut.tif").write_bytes(b"II*\0\xff\xff")
    (tmp_path / "in/notes.txt").write_text("notes")
    status, printed, errors = sparsify("denoise in out --method dct")
    assert status == 1 and printed.count("done:") == 3 and "notes.txt: skipped" in printed
    assert len(errors.splitlines()) == 1 and "in/cut.tif" in errors
    (tmp_path / "in/cut.tif").unlink()
    assert sparsify("denoise in out --method dct")[1].count("already done") == 3
    status, _, errors = sparsify("denoise in out --method dct --strength 2")
    assert status == 1 and errors.count("--overwrite") == 3
    assert sparsify("denoise in out --method dct --strength 2 --overwrite")[0] == 0
    assert nsp.read_image("out/a.denoised.ome.tif").settings["strength"] == 2
    assert sparsify("learn in out --n-iter 2")[0] == 0 and (tmp_path / "out/in.model.npz").exists()


def test_a_dicom_folder_is_one_image(sparsify, tmp_path):
    write_dicom(tmp_path / "scan", counts(5, 12, 16))
    assert sparsify("denoise scan b.nii.gz --method dct")[0] == 0
    saved, expected = nsp.read_image("b.nii.gz"), nsp.denoise("scan", method="dct")
    assert saved.shape == (5, 12, 16)
    assert_array_equal(saved, expected.image)


def test_between_two_bart_commands(sparsify, tmp_path):
    kspace = coil_kspace(phantom(40, 32)) * nsp.sampling_mask((40, 32), acceleration=2)
    write_cfl(tmp_path / "k.cfl", np.moveaxis(kspace, 0, -1)[:, :, None])
    assert sparsify("reconstruct k image --method dct")[0] == 0
    image = read_cfl(tmp_path / "image")
    assert_array_equal(image.squeeze(), nsp.reconstruct(nsp.read_kspace("k"), method="dct").image)
    write_cfl(tmp_path / "maps.cfl", np.moveaxis(coil_maps((40, 32)), 0, -1)[:, :, None])
    assert sparsify("reconstruct k mapped --method dct --maps maps")[0] == 0
    assert rms(np.abs(read_cfl(tmp_path / "mapped")) - np.abs(image)) < 0.0005
    assert sparsify("denoise image clean --sigma 0.01")[0] == 0
    assert read_cfl(tmp_path / "clean").shape == image.shape
    assert_allclose(
        read_cfl(tmp_path / "clean").squeeze(),
        nsp.denoise(np.array(image).squeeze(), sigma=0.01).image,
    )


def test_a_folder_of_scans_with_a_mask(sparsify, tmp_path):
    (tmp_path / "raw").mkdir()
    np.save("raw/one.npy", coil_kspace(phantom(32, 32)))
    (tmp_path / "raw/two.npy").write_bytes((tmp_path / "raw/one.npy").read_bytes()[:999])
    np.save("mask.npy", nsp.sampling_mask((32, 32), acceleration=2))
    status, printed, errors = sparsify(
        "reconstruct raw out --mask mask.npy --values magnitude --coil-axis 0"
    )
    assert status == 1 and "PSNR" in printed and "two.npy" in errors and "truncated" in errors
    assert "faint lesion keeps about" in printed
    assert rms(np.asarray(nsp.read_image("out/one.nii.gz")) - np.abs(phantom(32, 32))) < 0.0008


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("denoise none.tif b.ome.tif", "none.tif"),
        ("denoise a.tif b.png", "must be a folder, or end in"),
        ("denoise a.tif a.tif --overwrite", "replace the input"),
        ("denoise a.tif no/b.ome.tif", "not a folder"),
        ("denoise a.tif b.ome.tif --method best", "--method best is unknown"),
        ("denoise a.tif b.ome.tif --share both", "--share is only for a folder"),
        ("denoise a.tif b.ome.tif --workers 0", "workers"),
        ("reconstruct a.tif b.nii.gz", "not a known kind of raw file"),
        ("learn a.tif b.tif", ".npz"),
    ],
)
def test_an_error_is_one_line(sparsify, words, message, tmp_path):
    status, printed, errors = sparsify(words)
    assert (status, printed, len(errors.splitlines())) == (1, "", 1) and message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_values_and_messages_in_the_words_of_the_shell():
    assert value_of("0.5,2,none,z") == (0.5, 2, None, "z") and value_of("2:") == slice(2, None)
    message = "a=b.tif: Pass axes=('coil', 'y'), coil_axis=None or scene=0 (left)."
    expected = "a=b.tif: Pass --axes coil,y, --coil-axis none or --scene 0 (left)."
    assert as_options(message, {"axes", "coil_axis", "scene"}) == expected


def test_help_imports_nothing_heavy():
    code = """
import runpy, sys
for words in ("--help", "denoise --help", "reconstruct --help", "learn -h"):
    sys.argv[1:] = words.split()
    try:
        runpy.run_module("napari_sparsify", run_name="__main__")
    except SystemExit as end:
        assert not end.code
"""
    command = [sys.executable, "-X", "importtime", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.count("usage: sparsify") == 4 and "napari_sparsify.cli" in imported
    assert not imported & {"qtpy", "napari", "dask", "zarr", "h5py", "matplotlib"}


@pytest.mark.parametrize(
    ("stop", "ending"), [(signal.SIGINT, ".ome.tif"), (signal.SIGTERM, ".ome.zarr")]
)
def test_a_bar_on_a_terminal_and_nothing_left_after_an_interrupt(tmp_path, stop, ending):
    lazy = nsp.denoise(noisy(np.zeros((60, 256, 256))), sigma=0, series_axis=None, method="dct")
    lazy.save(tmp_path / "a.ome.zarr")
    ours, theirs = pty.openpty()
    words = ["denoise", "a.ome.zarr", f"b{ending}", "--series-axis", "none"]
    process = subprocess.Popen(
        [*COMMAND, *words],
        cwd=tmp_path,
        stderr=theirs,
        env={**os.environ, "TQDM_NCOLS": "80", "TQDM_NROWS": "20"},
    )
    os.close(theirs)
    seen = b""
    while b"Saving" not in seen or len(list(tmp_path.iterdir())) < 2:
        seen += os.read(ours, 999)
    process.send_signal(stop)
    assert process.wait(60) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["a.ome.zarr"]


def test_the_line_names_what_was_removed_and_the_options_that_settle_it(sparsify):
    ripple = 8 * np.sin(0.9 * np.arange(96))
    movie = noisy(picture() + ripple + noisy(np.zeros((8, 96, 1)), 9, 1), 8).astype("f4")
    tifffile.imwrite("movie.tif", movie)
    printed = sparsify("denoise movie.tif b.npy --method dct")[1]
    assert all(words in printed for words in ("axis 0", "--keep stripes", "--remove ripple"))
    printed = sparsify("denoise movie.tif c.npy --method dct --remove ripple --keep stripes")[1]
    assert "Removed ripple" in printed and "Removed stripes" not in printed
    np.save("map.npy", np.full((96, 96), 8.0))
    assert sparsify("denoise movie.tif d.npy --method dct --sigma map.npy")[0] == 0
    assert_allclose(np.load("d.npy"), nsp.denoise(movie, method="dct", sigma=8).image, atol=0.01)


def test_measure_writes_the_table_and_refuses_labels_that_do_not_fit(tmp_path, capsys):
    movie, labels = noisy(np.stack([picture(32)] * 8)).astype("f4"), np.eye(32, dtype="u1")
    for name, values in (("a", movie), ("labels", labels), ("small", labels[1:])):
        tifffile.imwrite(tmp_path / f"{name}.tif", values)
    words = [
        "measure",
        str(tmp_path / "a.tif"),
        str(tmp_path / "a.csv"),
        "--method",
        "dct",
        "--labels",
    ]
    assert main([*words, str(tmp_path / "small.tif")]) == 1
    assert "they need (32, 32)" in capsys.readouterr().err
    assert main([*words, str(tmp_path / "labels.tif"), "--baseline", "0:3"]) == 0
    expected = nsp.denoise(movie, method="dct").measure(labels, dff=slice(0, 3))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv"), expected)


def test_the_raw_values_of_a_bart_pair_are_never_replaced(sparsify):
    write_cfl(Path("k.cfl"), coil_kspace(phantom(16, 16))[0])
    before = Path("k.cfl").read_bytes()
    status, _, error = sparsify("reconstruct k.hdr k.cfl --overwrite")
    assert status == 1 and "would replace the input" in error
    assert Path("k.cfl").read_bytes() == before


def test_a_switch_is_advised_as_it_is_typed():
    assert as_options("Pass recursive=True or rgb=False.", {"recursive", "rgb"}) == (
        "Pass --recursive or --no-rgb."
    )


def test_a_phase_is_neither_dropped_nor_denoised_alone(sparsify):
    wrapped = np.angle(np.exp(1j * np.linspace(0, 30, 48 * 48).reshape(48, 48, 1)))
    for name, values in (
        ("s_part-mag_T1w", 100 + wrapped),
        ("s_part-phase_T1w", wrapped),
        ("ph", wrapped),
    ):
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(f"{name}.nii")
    Path("ph.json").write_text('{"ImageType": ["ORIGINAL", "PRIMARY", "P", "PHASE"]}')
    assert "--phase none" in sparsify("denoise s_part-mag_T1w.nii out.nii --dtype float32")[2]
    assert "It is a phase image" in sparsify("denoise ph.nii out.nii")[2]


def test_options_as_people_type_them(sparsify, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    words = "denoise a.tif b.ome.tif --overwrite --quiet --method dct"
    more = "--remove ripple --remove hot_pixels --spacing 1/5 --axes -2,-1 --reference=~/a.tif"
    assert sparsify(f"{words} {more}") == (0, "", "")
    image = nsp.read_image("b.ome.tif")
    assert image.settings["remove"] == ["ripple", "hot_pixels"]
    assert [axis.step for axis in image.axes] == [0.2, 0.2]
    assert "as in 1.5" in sparsify(f"{words} --spacing 1,5")[1]
    assert not sparsify(f"{words} --spacing 1.0,5")[1]
    assert (value_of("1E-3"), value_of("(1,2)"), value_of("1/0")) == (0.001, (1, 2), "1/0")
