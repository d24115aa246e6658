"""BIDS: the sidecars that belong to a NIfTI file, and the names and description of a derivative.

A name such as "sub-01_part-mag_bold.nii" is made of *entities*, such as "part-mag", and a last
*suffix*, "bold". `sidecars` are always the sidecar files' contents, by their endings in `SIDECARS`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.files import VERSION, read_json
from ..core.guard import note_input, require_not_input
from ..core.output import replacing

DESCRIPTION = "dataset_description.json"
SIDECARS = (".json", ".bval", ".bvec", "context.tsv")
# These folders of a dataset hold no raw scans.
OTHER_FOLDERS = ("derivatives", "sourcedata", "code", "stimuli")
_BIDS_STEM = re.compile(r"sub-[a-zA-Z0-9+]+(_[a-zA-Z]+-[a-zA-Z0-9+]+)*_[a-zA-Z0-9]+")


def stem_of_nifti(path: Path) -> str:
    """Return the file's name without .nii or .nii.gz."""
    return re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def is_bids(path: Path) -> bool:
    """Return True if the path names a NIfTI file in the BIDS way, as "sub-01_T1w.nii" does."""
    return (
        stem_of_nifti(path) != path.name and _BIDS_STEM.fullmatch(stem_of_nifti(path)) is not None
    )


def is_dataset(folder: Path) -> bool:
    """Return True if the folder is the root of a BIDS dataset."""
    return (folder / DESCRIPTION).is_file()


def is_phase(path: Path) -> bool:
    """Return True if the file's BIDS name marks it as a phase image or a phase difference."""
    return is_bids(path) and re.search(r"_part-phase_|_phase(diff|1|2)?\.", path.name) is not None


def is_labels(path: Path) -> bool:
    """Return True if the file's BIDS name marks it as a mask or a segmentation."""
    return is_bids(path) and stem_of_nifti(path).endswith(("mask", "_dseg", "_probseg"))


def other_part(path: Path, part: str, wanted: str) -> Path | None:
    """Return the NIfTI file beside `path` whose name has the part `wanted` in place of `part`.

    Parts are values of the entity "part", such as "mag" and "phase". It returns None if the name
    does not have that `part`, or if there is no such file.
    """
    stem = stem_of_nifti(path).replace(f"_part-{part}_", f"_part-{wanted}_")
    files = (path.with_name(stem + ending) for ending in (".nii.gz", ".nii"))
    return next(filter(Path.exists, files), None) if stem != stem_of_nifti(path) else None


def is_sidecar(path: Path) -> bool:
    """Return True if the file is the .json, .bval or .bvec of a NIfTI file beside it."""
    images = (path.with_suffix(ending) for ending in (".nii", ".nii.gz"))
    return path.suffix in SIDECARS and any(map(Path.exists, images))


def is_denoised(path: Path) -> bool:
    """Return True if the file's BIDS name marks it as denoised, as `derivative_stem` does."""
    return is_bids(path) and re.search(r"_desc-\w*[dD]enoised_", path.name) is not None


def derivative_stem(path: Path) -> str:
    """Return the BIDS name, without its ending, for the denoised version of a scan.

    It gains "desc-denoised" as its last entity. A name may have only one description, so an earlier
    "desc-x" becomes "desc-xDenoised".
    """
    *entities, suffix = stem_of_nifti(path).split("_")
    earlier = "".join(entity for entity in entities if entity.startswith("desc-"))
    others = [entity for entity in entities if not entity.startswith("desc-")]
    return "_".join([*others, f"{earlier}Denoised" if earlier else "desc-denoised", suffix])


def _inherited(path: Path, ending: str) -> list[Path]:
    """Return the sidecars with this `ending` that apply to an image, the most specific last.

    By BIDS's inheritance, those are the files from the dataset's root down that have the image's
    suffix and only entities that it has. Outside a dataset, or with no BIDS name, only the sidecar
    of the same name applies.
    """
    beside = path.with_name(stem_of_nifti(path) + ending)
    # A scan lies at most as deep as <root>/sub-01/ses-01/anat.
    folders = list(path.absolute().parents)[:4]
    root = next((n for n, folder in enumerate(folders) if is_dataset(folder)), None)
    if root is None or not is_bids(path):
        return [beside] if beside.is_file() else []
    *entities, suffix = beside.name.split("_")
    sidecars = []
    for folder in reversed(folders[: root + 1]):
        named = [(file.name.split("_"), file) for file in folder.glob(f"*{suffix}")]
        fitting = [
            (len(words), f)
            for words, f in named
            if words[-1] == suffix and set(words[:-1]) <= set(entities)
        ]
        sidecars += [file for _, file in sorted(fitting)]
    return sidecars


def read_sidecars(path: Path) -> dict[str, bytes]:
    """Return the contents of a NIfTI file's sidecars, by their endings.

    Inherited .json files are merged. For any other ending, the most specific file counts.
    """
    sidecars = {}
    for ending in SIDECARS:
        note_input(*(files := _inherited(path, ending)))
        if files:
            sidecars[ending] = files[-1].read_bytes()
        if files and ending == ".json":
            merged = {name: value for file in files for name, value in read_json(file).items()}
            # A single file in UTF-8, as BIDS requires, is kept byte for byte.
            if len(files) > 1 or json.detect_encoding(sidecars[ending]) != "utf-8":
                sidecars = with_fields(sidecars, merged)
    return sidecars


def description_in(sidecars: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the fields of the .json among an image's sidecars, or {} if it has none."""
    return dict(json.loads(sidecars.get(".json", "{}"), strict=False))


def with_fields(sidecars: Mapping[str, bytes], fields: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the sidecars with these `fields` added to their .json, or replaced in it."""
    described = description_in(sidecars) | dict(fields)
    return {**sidecars, ".json": json.dumps(described, indent=2).encode()}


def for_name(path: Path, sidecars: dict[str, bytes]) -> dict[str, bytes]:
    """Return an image's sidecars as they are to be written beside `path`.

    If that names a denoised derivative, the .json gains "SkullStripped", and the scans in its
    "IntendedFor" get the names of their derivatives.
    """
    if not is_denoised(path):
        return sidecars
    described = description_in(sidecars)
    fields = {"SkullStripped": described.get("SkullStripped", False)}
    if isinstance(intended := described.get("IntendedFor"), str | list):
        renamed = [
            _derivative_of(str(link))
            for link in ([intended] if isinstance(intended, str) else intended)
        ]
        fields["IntendedFor"] = renamed[0] if isinstance(intended, str) else renamed
    return with_fields(sidecars, fields)


def _derivative_of(link: str) -> str:
    """Return the link to the denoised version of a scan that a sidecar links to.

    The link is unchanged if the scan is in another dataset, has no BIDS name or is already
    denoised.
    """
    folder, slash, name = link.rpartition("/")
    is_elsewhere = link.startswith("bids:") and not link.startswith("bids::")
    if is_elsewhere or not is_bids(Path(name)) or is_denoised(Path(name)):
        return link
    return f"{folder}{slash}{derivative_stem(Path(name))}.nii.gz"


def _changed(path: Path, sidecars: dict[str, bytes]) -> dict[Path, bytes]:
    """Return the sidecar files of `path` that are missing or differ, with their new contents."""
    files = {path.with_name(stem_of_nifti(path) + end): text for end, text in sidecars.items()}
    return {
        file: text for file, text in files.items() if not file.exists() or file.read_bytes() != text
    }


def check_sidecars(path: Path, sidecars: dict[str, bytes]) -> None:
    """Raise `InputError` if writing these sidecars beside `path` would destroy another file.

    A sidecar is replaced only along with the image that it describes, and never if it is an input.
    """
    for file in _changed(path, sidecars):
        require_not_input(file)
    if not path.exists() and (
        taken := [file for file in _changed(path, sidecars) if file.exists()]
    ):
        raise InputError(f"{taken[0]} belongs to another image. Choose another name.")


def write_sidecars(path: Path, sidecars: dict[str, bytes]) -> None:
    """Write the sidecars beside the image at `path`, except those that are already the same."""
    for file, text in _changed(path, sidecars).items():
        with replacing(file) as scratch:
            scratch.write_bytes(text)


def stale_sidecars(path: Path, sidecars: dict[str, bytes]) -> list[str]:
    """Return the names of the sidecars beside `path` that are not among its image's `sidecars`.

    They may be a user's, so they are reported and not deleted.
    """
    names = (stem_of_nifti(path) + ending for ending in SIDECARS if ending not in sidecars)
    return [name for name in names if path.with_name(name).exists()]


def derivative_description(source: Path) -> dict[str, Any] | None:
    """Return the fields of dataset_description.json for a derivative of the folder `source`.

    It returns None if `source` is not the root of a BIDS dataset.
    """
    if not is_dataset(source):
        return None
    raw = read_json(source / DESCRIPTION)
    return {
        "Name": f"{raw.get('Name', source.name)}, denoised",
        "BIDSVersion": raw.get("BIDSVersion", "1.10.0"),
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "napari-sparsify", "Version": VERSION}],
    }


def begin_derivative(folder: Path, description: Mapping[str, Any], ignored: Sequence[str]) -> None:
    """Write a derivative's description and its .bidsignore, unless the `folder` has them.

    `ignored` are the names or patterns of our files there that are not part of BIDS.
    """
    texts = {DESCRIPTION: json.dumps(description, indent=2), ".bidsignore": "\n".join(ignored)}
    for name, text in texts.items():
        if not (folder / name).exists():
            with replacing(folder / name) as scratch:
                scratch.write_text(text + "\n")
