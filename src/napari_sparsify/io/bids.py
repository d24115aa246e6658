"""BIDS: the sidecars that belong to a NIfTI file, and the names and description of a derivative."""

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
# A dataset's folders that hold no raw scans.
OTHER_FOLDERS = ("derivatives", "sourcedata", "code", "stimuli")
_NAME = re.compile(r"sub-[a-zA-Z0-9+]+(_[a-zA-Z]+-[a-zA-Z0-9+]+)*_[a-zA-Z0-9]+")


def stem_of_nifti(path: Path) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def is_bids(path: Path) -> bool:
    """Whether it is a NIfTI file with a BIDS name."""
    return stem_of_nifti(path) != path.name and _NAME.fullmatch(stem_of_nifti(path)) is not None


def is_dataset(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def is_phase(path: Path) -> bool:
    return is_bids(path) and re.search(r"_part-phase_|_phase(diff|1|2)?\.", path.name) is not None


def is_labels(path: Path) -> bool:
    """Whether its name calls it a mask or a segmentation."""
    return is_bids(path) and stem_of_nifti(path).endswith(("mask", "_dseg", "_probseg"))


def other_part(path: Path, own: str, other: str) -> Path | None:
    """The file whose name differs only in its part, such as "mag" and "phase"."""
    stem = stem_of_nifti(path).replace(f"_part-{own}_", f"_part-{other}_")
    files = (path.with_name(stem + ending) for ending in (".nii.gz", ".nii"))
    return next(filter(Path.exists, files), None) if stem != stem_of_nifti(path) else None


def is_sidecar(path: Path) -> bool:
    images = (path.with_suffix(ending) for ending in (".nii", ".nii.gz"))
    return path.suffix in SIDECARS and any(map(Path.exists, images))


def is_denoised(path: Path) -> bool:
    return is_bids(path) and re.search(r"_desc-\w*[dD]enoised_", path.name) is not None


def derivative_stem(path: Path) -> str:
    """A name may have one description, which is the last of its entities."""
    *entities, suffix = stem_of_nifti(path).split("_")
    earlier = "".join(own for own in entities if own.startswith("desc-"))
    others = [own for own in entities if not own.startswith("desc-")]
    return "_".join([*others, f"{earlier}Denoised" if earlier else "desc-denoised", suffix])


def _inherited(path: Path, ending: str) -> list[Path]:
    """From the dataset's root down: files with this suffix, and only entities that it has."""
    own = path.with_name(stem_of_nifti(path) + ending)
    folders = list(path.absolute().parents)[:4]
    root = next((n for n, folder in enumerate(folders) if is_dataset(folder)), None)
    if root is None or not is_bids(path):
        return [own] * own.is_file()
    *entities, suffix = own.name.split("_")
    found = []
    for folder in reversed(folders[: root + 1]):
        named = [(file.name.split("_"), file) for file in folder.glob(f"*{suffix}")]
        fitting = [
            (len(p), f) for p, f in named if p[-1] == suffix and set(p[:-1]) <= set(entities)
        ]
        found += [file for _, file in sorted(fitting)]
    return found


def read_sidecars(path: Path) -> dict[str, bytes]:
    """By their endings. Descriptions are merged, and of tables the nearest counts."""
    sidecars = {}
    for ending in SIDECARS:
        note_input(*(files := _inherited(path, ending)))
        if files:
            sidecars[ending] = files[-1].read_bytes()
        if files and ending == ".json":
            merged = {name: value for file in files for name, value in read_json(file).items()}
            # One file that is as BIDS wants it stays as it is.
            if len(files) > 1 or json.detect_encoding(sidecars[ending]) != "utf-8":
                sidecars = with_fields(sidecars, merged)
    return sidecars


def description_in(sidecars: Mapping[str, bytes]) -> dict[str, Any]:
    """The fields of the .json among an image's sidecars, if it has one."""
    return dict(json.loads(sidecars.get(".json", "{}"), strict=False))


def with_fields(sidecars: Mapping[str, bytes], fields: Mapping[str, Any]) -> dict[str, bytes]:
    """With these `fields` added to their .json, or replaced in it."""
    described = description_in(sidecars) | dict(fields)
    return {**sidecars, ".json": json.dumps(described, indent=2).encode()}


def for_name(path: Path, sidecars: dict[str, bytes]) -> dict[str, bytes]:
    """An image's sidecars as they go beside `path`. Those of a derivative have more to say."""
    if not is_denoised(path):
        return sidecars
    described = description_in(sidecars)
    fields = {"SkullStripped": described.get("SkullStripped", False)}
    if isinstance(meant := described.get("IntendedFor"), str | list):
        renamed = [
            _derivative_of(str(own)) for own in ([meant] if isinstance(meant, str) else meant)
        ]
        fields["IntendedFor"] = renamed[0] if isinstance(meant, str) else renamed
    return with_fields(sidecars, fields)


def _derivative_of(link: str) -> str:
    """Of a scan that a sidecar names, unless that is in another dataset or is not denoised."""
    folder, slash, name = link.rpartition("/")
    is_elsewhere = link.startswith("bids:") and not link.startswith("bids::")
    if is_elsewhere or not is_bids(Path(name)) or is_denoised(Path(name)):
        return link
    return f"{folder}{slash}{derivative_stem(Path(name))}.nii.gz"


def _changed(path: Path, sidecars: dict[str, bytes]) -> dict[Path, bytes]:
    files = {path.with_name(stem_of_nifti(path) + end): text for end, text in sidecars.items()}
    return {
        file: text for file, text in files.items() if not file.exists() or file.read_bytes() != text
    }


def check_sidecars(path: Path, sidecars: dict[str, bytes]) -> None:
    """They are replaced only along with the image that they describe."""
    for file in _changed(path, sidecars):
        require_not_input(file)
    if not path.exists() and (
        taken := [file for file in _changed(path, sidecars) if file.exists()]
    ):
        raise InputError(f"{taken[0]} belongs to another image. Choose another name.")


def write_sidecars(path: Path, sidecars: dict[str, bytes]) -> None:
    for file, text in _changed(path, sidecars).items():
        with replacing(file) as scratch:
            scratch.write_bytes(text)


def stale_sidecars(path: Path, sidecars: dict[str, bytes]) -> list[str]:
    """Those beside a path that are not its image's. They may be a user's, and so they stay."""
    names = (stem_of_nifti(path) + ending for ending in SIDECARS if ending not in sidecars)
    return [name for name in names if path.with_name(name).exists()]


def derivative_description(source: Path) -> dict[str, Any] | None:
    """For what is made from the folder `source`, if that is a dataset."""
    if not is_dataset(source):
        return None
    raw = read_json(source / DESCRIPTION)
    return {
        "Name": f"{raw.get('Name', source.name)}, denoised",
        "BIDSVersion": raw.get("BIDSVersion", "1.10.0"),
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "napari-sparsify", "Version": VERSION}],
    }


def begin_derivative(folder: Path, description: Mapping[str, Any], own: Sequence[str]) -> None:
    """Write what it lacks of its description, and of a list of our `own` files that are no BIDS."""
    texts = {DESCRIPTION: json.dumps(description, indent=2), ".bidsignore": "\n".join(own)}
    for name, text in texts.items():
        if not (folder / name).exists():
            with replacing(folder / name) as scratch:
                scratch.write_text(text + "\n")
