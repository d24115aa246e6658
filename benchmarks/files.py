"""The time that reading takes beside each format's own library, and tensors by MRtrix."""

import subprocess
import tempfile
from pathlib import Path

import dcm2niix
import h5py
import mrcfile
import nibabel
import numpy as np
import psutil
import pydicom
import tifffile
import zarr
from common import heading, row, timed
from pylibCZIrw import czi

import napari_sparsify as nsp

FRAMES, SIDE = (100, 1000), 256
TURN = np.array([[0.8, 0.6, 0], [-0.48, 0.64, 0.6], [0.36, -0.48, 0.8]])


def write_dicom(folder: Path, volumes: np.ndarray, directions: np.ndarray | None = None) -> None:
    folder.mkdir()
    for number, (t, z) in enumerate(np.ndindex(volumes.shape[:2])):
        file = pydicom.Dataset()
        file.SOPClassUID, file.Modality = pydicom.uid.MRImageStorage, "MR"
        file.set_pixel_data(volumes[t, z], "MONOCHROME2", 16)
        file.SeriesInstanceUID, file.StudyInstanceUID, file.SeriesNumber = "1.2.3", "1.2", 1
        file.StudyDate, file.StudyTime, file.Manufacturer = "20240101", "100000", "Philips"
        file.InstanceNumber, file.AcquisitionNumber = number + 1, t + 1
        file.ImageType, file.PatientPosition = ["ORIGINAL", "PRIMARY", "M"], "HFS"
        file.ImageOrientationPatient = TURN[:2].ravel().tolist()
        file.ImagePositionPatient = np.round(2 * z * TURN[2], 4).tolist()
        file.PixelSpacing, file.SliceThickness, file.RepetitionTime = [2, 2], 2, 3000
        if directions is not None:
            file.DiffusionBValue = 1000.0 * directions[t].any()
            file.DiffusionGradientOrientation = directions[t].tolist()
        file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        file.save_as(folder / f"{number:05}.dcm", enforce_file_format=True)


def run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def by_dcm2niix(folder: Path) -> np.ndarray:
    run(dcm2niix.bin, "-w", 1, "-f", "theirs", "-o", folder.parent, folder)
    return np.asarray(nibabel.load(folder.parent / "theirs.nii", mmap=False).dataobj)


def by_h5py(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["movie"][:]


def by_pylibczirw(path: Path) -> np.ndarray:
    with czi.open_czi(str(path)) as file:
        return np.stack([file.read(plane={"T": t}) for t in range(*file.total_bounding_box["T"])])


def by_pages(path: Path) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        return np.stack([page.asarray() for page in file.pages])


READERS = {
    "a.ome.tif": ("OME-TIFF", tifffile.imread),
    "zlib.tif": ("Compressed TIFF", tifffile.imread),
    "appended.tif": ("TIFF, appended frame by frame", by_pages),
    "numbered": ("Numbered TIFFs", lambda folder: tifffile.imread(sorted(folder.iterdir()))),
    "a.zarr": ("Zarr", lambda path: zarr.open(path)[:]),
    "a.h5": ("HDF5", by_h5py),
    "a.mrc": ("MRC", mrcfile.read),
    "a.czi": ("CZI", by_pylibczirw),
    "a.nii.gz": ("NIfTI", lambda path: np.asarray(nibabel.load(path).dataobj)),
    "dicom": ("DICOM, against dcm2niix and nibabel", by_dcm2niix),
}


def write_all(folder: Path, movie: np.ndarray) -> None:
    (folder / "numbered").mkdir(parents=True)
    tifffile.imwrite(folder / "a.ome.tif", movie, metadata={"axes": "TYX"})
    tifffile.imwrite(folder / "zlib.tif", movie, compression="zlib")
    with (
        tifffile.TiffWriter(folder / "appended.tif") as writer,
        czi.create_czi(str(folder / "a.czi")) as zeiss,
    ):
        for t, frame in enumerate(movie):
            writer.write(frame)
            zeiss.write(frame, plane={"T": t})
            tifffile.imwrite(folder / "numbered" / f"t{t:04}.tif", frame)
    zarr.create_array(folder / "a.zarr", data=movie, chunks=(1, SIDE, SIDE))
    with h5py.File(folder / "a.h5", "w") as file:
        file["movie"] = movie
    mrcfile.write(folder / "a.mrc", movie)
    nibabel.Nifti1Image(movie.T, np.eye(4)).to_filename(folder / "a.nii.gz")
    write_dicom(folder / "dicom", movie.reshape(-1, 10, SIDE, SIDE))


def reading(root: Path) -> None:
    for frames in FRAMES:
        write_all(
            root / str(frames),
            np.random.default_rng(0).poisson(50, (frames, SIDE, SIDE)).astype("u2"),
        )
    heading(
        "Time over the library's",
        "Format",
        *(f"{n} frames" for n in FRAMES),
        "ms a frame",
        "Open files",
    )
    for name, (label, library) in READERS.items():
        ratios = []
        for path in (root / str(frames) / name for frames in FRAMES):
            ours, theirs = (
                min(timed(read, path)[1] for _ in range(3))
                for read in (lambda own: nsp.read_image(own, lazy=False), library)
            )
            ratios.append(ours / theirs)
        before = psutil.Process().num_fds()
        np.asarray(image := nsp.read_image(path, lazy=True))
        row(
            label,
            *ratios,
            1000 * ours / len(image.data.reshape(-1, SIDE, SIDE)),
            psutil.Process().num_fds() - before,
        )
        del image


def main_directions(image: Path, *table: object) -> np.ndarray:
    """In the scanner's space, as (voxels, 3) in an order that does not depend on the file's."""
    tensor, vectors = image.with_name("tensor.mif"), image.with_name("vectors.nii")
    run("dwi2tensor", "-force", image, tensor, *table)
    run("tensor2metric", "-force", tensor, "-vector", vectors, "-modulate", "none")
    return nibabel.as_closest_canonical(nibabel.load(vectors)).get_fdata().reshape(-1, 3)


def tensors(root: Path) -> None:
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(32, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions[:2] = 0
    z, y, x = np.indices((12, 32, 32))
    fibres = np.stack([np.cos(x / 10), np.sin(x / 10), 0.3 + y / 32], axis=-1)
    fibres /= np.linalg.norm(fibres, axis=-1, keepdims=True)
    along = np.einsum("zyxd,td->tzyx", fibres, directions) ** 2
    clean = (800 + 10 * z) * np.exp(
        -1.4 * along - 0.3 * directions.any(axis=1)[:, None, None, None]
    )
    noisy = np.hypot(rng.normal(clean, 40), rng.normal(0 * clean, 40))
    for name, values in (("clean", clean), ("noisy", noisy)):
        write_dicom(root / name, values.round().astype("u2"), directions)
    nsp.denoise(nsp.read_image(root / "noisy")).save(root / "ours.nii.gz")
    truth = main_directions(root / "clean")
    heading(
        "Degrees from the noise-free DICOM's tensors",
        "Given to MRtrix",
        "Median",
        "99th percentile",
    )
    for label, given in (
        ("The noisy DICOM", [root / "noisy"]),
        (
            "The result and its tables",
            [root / "ours.nii.gz", "-fslgrad", root / "ours.bvec", root / "ours.bval"],
        ),
    ):
        alike = np.minimum(np.abs(np.sum(main_directions(*given) * truth, axis=1)), 1)
        row(label, *np.percentile(np.degrees(np.arccos(alike)), [50, 99]).tolist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tensors(Path(scratch))
        reading(Path(scratch))
