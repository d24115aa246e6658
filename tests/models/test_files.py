import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scenes import picture

import napari_sparsify as nsp
from napari_sparsify.models.methods import METHODS


@given(
    st.sampled_from(list(METHODS)), st.tuples(st.integers(2, 5), st.integers(2, 5)), st.booleans()
)
def test_models_survive_saving(tmp_path_factory, method, patch, is_complex):
    image = picture(32) * (
        1 + 1j if is_complex and METHODS[method].family.name != "analysis" else 1
    )
    model = nsp.learn(image, method=method, patch_size=patch, n_iter=1)
    path = tmp_path_factory.mktemp("models") / "my model.v2.npz"
    model.save(path)
    loaded = nsp.load_model(path)
    assert (loaded.kind, loaded.patch_shape, loaded.sparsity) == (method, patch, model.sparsity)
    assert_array_equal(loaded.matrices, model.matrices)
    assert_array_equal(loaded.energy_share, model.energy_share)
    np.testing.assert_equal(dict(loaded.history), dict(model.history))


def write_version_1(path, **changes):
    """The layout that released versions wrote, spelled out so that a change to it shows."""
    header = {"format": "napari-sparsify model", "version": 1, "written_by": "0.1.0"}
    header |= {"kind": "square", "patch_shape": [2, 2], "sparsity": 1, "mean_removed": True}
    np.savez(path, header=json.dumps(header | changes), matrices=np.eye(4)[None], history_nse=[0.5])
    return path


def test_version_1_opens(tmp_path):
    model = nsp.load_model(write_version_1(tmp_path / "m.npz"))
    assert_array_equal(model.matrix, np.eye(4))
    assert model.history["nse"].tolist() == [0.5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "newer"),
        ({"format": "other"}, "not a model"),
        ({"patch_shape": [3, 3]}, "damaged"),
    ],
)
def test_newer_foreign_and_damaged_files(tmp_path, changes, message):
    with pytest.raises(ValueError, match=rf"m\.npz.*{message}"):
        nsp.load_model(write_version_1(tmp_path / "m.npz", **changes))


def test_pickles_are_not_loaded(tmp_path):
    header = np.load(write_version_1(tmp_path / "m.npz"))["header"]
    np.savez(tmp_path / "p.npz", header=header, matrices=np.array([{}], object))
    with pytest.raises(ValueError, match="pickle"):
        nsp.load_model(tmp_path / "p.npz")


def test_a_header_that_declares_terabytes_is_refused(tmp_path):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("matrices.npy", member.getvalue())
    with pytest.raises(ValueError, match="truncated"):
        nsp.load_model(tmp_path / "m.npz")
