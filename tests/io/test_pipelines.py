"""An MRI result drops into the pipeline that it came from."""

import json

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from vendor_files import counts

import napari_sparsify as nsp

TABLES = {".bval": "0 1000 1000\n", ".bvec": "0 1 0\n0 0 1\n0 0 0\n"}


def write_scan(path, shape=(16, 14, 6, 3)):
    path.parent.mkdir(parents=True, exist_ok=True)
    volume = nibabel.Nifti1Image(counts(*shape), np.diag([-2, 2, 3, 1.0]))
    header = volume.header
    volume.set_qform(np.diag([-2, 2, 3, 1.0]) + np.eye(4, k=3) * 7, "scanner")
    header.set_dim_info(0, 1, 2)
    header["slice_code"], header["slice_duration"], header["descrip"] = 3, 0.05, "TE=30"
    header.set_intent("t test", (7,), "contrast")
    header.extensions.append(nibabel.nifti1.Nifti1Extension("afni", b"<history/>"))
    volume.to_filename(path)


@pytest.mark.parametrize("ending", [".nii", ".nii.gz"])
def test_a_nifti_keeps_its_header(tmp_path, ending):
    write_scan(tmp_path / "a.nii")
    nsp.denoise(nsp.read_image(tmp_path / "a.nii"), method="dct").save(tmp_path / f"b{ending}")
    old, new = (nibabel.load(tmp_path / name).header for name in ("a.nii", f"b{ending}"))
    for name in set(old) - {"datatype", "bitpix", "vox_offset"}:
        assert_array_equal(new[name], old[name], name)
    assert new.extensions[0] == old.extensions[0]


def test_a_bids_dataset_gives_a_derivative(tmp_path):
    dwi = tmp_path / "sub-01" / "dwi"
    for name in ("sub-01_dwi", "sub-01_part-phase_dwi"):
        write_scan(dwi / f"{name}.nii.gz")
    write_scan(tmp_path / "derivatives" / "other" / "sub-01_dwi.nii")
    for ending, text in TABLES.items():
        (dwi / f"sub-01_dwi{ending}").write_text(text)
    (dwi / "sub-01_dwi.json").write_text('{"EchoTime": 0.08}')
    (tmp_path / "dwi.json").write_text('{"EchoTime": 1, "RepetitionTime": 5}')
    (tmp_path / "dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.9.0"}')
    out = tmp_path / "derivatives" / "sparsify"
    for status in ("done", "already done"):
        rows = nsp.denoise_folder(tmp_path, out, method="dct")
        made = [(row["output"], row["status"]) for row in rows if row["status"] != "skipped"]
        assert made == [("sub-01/dwi/sub-01_desc-denoised_dwi.nii.gz", status)]
    stem = out / "sub-01" / "dwi" / "sub-01_desc-denoised_dwi"
    assert {ending: stem.with_suffix(ending).read_text() for ending in TABLES} == TABLES
    described = json.loads(stem.with_suffix(".json").read_text())
    assert described == {"EchoTime": 0.08, "RepetitionTime": 5, "SkullStripped": False}
    assert json.loads((out / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    (dwi / "sub-01_dwi.bval").write_text("0 2000 2000")
    nsp.denoise_folder(tmp_path, out, method="dct", overwrite=True)
    assert stem.with_suffix(".bval").read_text() == "0 2000 2000"


def test_tables_that_cannot_go_along_are_named_and_strangers_stay(tmp_path):
    write_scan(tmp_path / "a.nii")
    for ending, text in TABLES.items():
        (tmp_path / f"a{ending}").write_text(text)
    result = nsp.denoise(nsp.read_image(tmp_path / "a.nii"), method="dct")
    with pytest.warns(UserWarning, match="directions were not saved"):
        result.save(tmp_path / "b.ome.tif")
    (tmp_path / "c.bval").write_text("mine")
    with pytest.raises(ValueError, match="another image"):
        result.save(tmp_path / "c.nii")
    assert (tmp_path / "c.bval").read_text() == "mine"


def test_a_derivative_s_links_lead_to_its_own_files_and_masks_are_left(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    for name in ("func/sub-01_task-a_bold", "fmap/sub-01_epi", "anat/sub-01_defacemask"):
        write_scan(raw / "sub-01" / f"{name}.nii")
    links = ["func/sub-01_task-a_bold.nii", "bids::sub-01/func/sub-01_task-a_bold.nii"]
    (raw / "sub-01/fmap/sub-01_epi.json").write_text(json.dumps({"IntendedFor": links}), "utf-16")
    (raw / "dataset_description.json").write_text('{"Name": "x"}', "utf-8-sig")
    nsp.denoise_folder(raw, out, method="dct")
    first, second = json.loads(next(out.rglob("*_epi.json")).read_text())["IntendedFor"]
    assert (out / "sub-01" / first).exists() and (out / second.removeprefix("bids::")).exists()
    assert "denoise-log.csv" in (out / ".bidsignore").read_text().split()
    assert not list(out.rglob("*mask*"))


@pytest.mark.parametrize("text", [b'{"Name": "x",}', b"", b"[1]", '{"a": "µ"}'.encode("latin-1")])
@pytest.mark.parametrize("name", ["sub-01_T1w.json", "dataset_description.json"])
def test_a_description_that_is_no_json_is_named_before_the_work(tmp_path, name, text):
    write_scan(tmp_path / "sub-01_T1w.nii")
    (tmp_path / name).write_bytes(text)
    with pytest.raises(ValueError, match=f"Cannot read {name} as JSON"):
        nsp.read_image(tmp_path / "sub-01_T1w.nii")
        nsp.denoise_folder(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("kind", "is_magnitude"), [("FIELDMAPHZ", False), ("NONE", True)])
def test_ge_s_field_map_is_no_magnitude(tmp_path, kind, is_magnitude):
    write_scan(tmp_path / "a.nii")
    described = {"Modality": "MR", "ImageType": ["ORIGINAL", "PRIMARY", "OTHER", kind]}
    (tmp_path / "a.json").write_text(json.dumps(described))
    assert nsp.read_image(tmp_path / "a.nii").magnitude == is_magnitude
