"""The images in a folder, each once, and why anything else there is passed over."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import in_plain_words
from ...core.files import DESKTOP_FILE_PREFIXES
from ...core.output import HIDDEN_PREFIX, PARTIAL
from ...io import bids, cfl, hdf5, numbered, scanimage_parts
from ...io.formats import CFL, HDF5, RESULT_MARK, TIFF, ending_of, format_of, read_scenes, stem_of
from ...io.ome_zarr import is_store
from ...io.scenes import Scene

LOG_NAME = "denoise-log.csv"
_BOOKKEEPING = re.compile(
    rf"{re.escape(HIDDEN_PREFIX)}.*|{LOG_NAME}|shared-.*\.(json|npz)", re.DOTALL
)


@dataclass(frozen=True)
class Entry:
    """A scene to denoise, whose result is called `name`; or else a `status` and its reason."""

    file: Path
    scene: Scene | None = None
    name: str = ""
    status: str = "skipped"
    note: str = ""


def list_paths(folder: Path, destination: Path, recursive: bool) -> list[Path]:
    """Files and stores. Subfolders are listed too, unless they are entered, as BIDS's are."""
    seen = {destination.resolve()}

    def walk(parent: Path) -> Iterator[Path]:
        seen.add(parent.resolve())
        for path in sorted(parent.iterdir()):
            is_litter = path.name.startswith(DESKTOP_FILE_PREFIXES) or _BOOKKEEPING.fullmatch(
                path.name
            )
            if is_litter or (path.is_dir() and path.resolve() in seen):
                continue
            enter = (recursive or bids.is_dataset(folder)) and path.is_dir()
            yield from walk(path) if enter and not (is_store(path) or _set_aside(path)) else [path]

    return list(walk(folder))


def _set_aside(path: Path) -> str:
    if path.name.startswith("."):
        return "It is hidden."
    if path.name.endswith(PARTIAL):
        return "It is an unfinished result."
    return "It holds no raw scans." * (
        path.name in bids.OTHER_FOLDERS and bids.is_dataset(path.parent)
    )


def reason_to_skip(path: Path) -> str:
    if reason := _set_aside(path):
        return reason
    if path.is_dir() and not is_store(path):
        return "It is a subfolder. Pass recursive=True to enter it."
    if RESULT_MARK in Path(stem_of(path)).suffixes or bids.is_denoised(path):
        return "It is a result."
    if magnitude := bids.other_part(path, "phase", "mag"):
        return f"It is the phase of {magnitude.name}, and is denoised and saved with that."
    if bids.is_phase(path):
        return "It is a phase with no part-mag file, and by itself its wraps would be blurred."
    if bids.is_labels(path):
        return "It is a mask or a segmentation, and has no noise."
    if bids.is_sidecar(path):
        return "It describes a scan, and is saved with its result."
    if path.suffix.lower() == ".hdr" and cfl.pair_of(path)[1].exists():
        return f"It is the header of {cfl.pair_of(path)[1].name}."
    try:
        known = format_of(path)
        if known is CFL and not cfl.holds_images(path):
            return "It looks like k-space, which is for reconstruct."
        # HDF5 also holds tables and raw scans.
        is_image = known is not None and (known is not HDF5 or hdf5.holds_images(path))
    except (OSError, ValueError):
        return ""  # reading it gives the cause
    return "" if is_image else "It is not a known kind of image."


def _place(file: Path) -> Path:
    """A link is a file of its own: its name may be all that tells a user what it is."""
    return file.parent.resolve() / file.name


def _split_recordings(paths: Sequence[Path]) -> dict[Path, list[Scene]]:
    """By their first files: ScanImage's, whose volumes reach from one file into the next."""
    found = {}
    with suppress(OSError, ValueError):  # reading each file names the cause
        for sequence in numbered.sequences_in(
            own for own in paths if ending_of(own) in TIFF.endings
        ):
            for scene in scanimage_parts.scenes_of(list(sequence.files.values())):
                found[scene.files[0]] = [scene]
    return found


def entries(paths: Sequence[Path]) -> Iterator[list[Entry]]:
    """What each path adds. An image in several files belongs to the first of them."""
    stems = Counter(
        (path.parent, stem_of(path).lower()) for path in paths if not reason_to_skip(path)
    )
    roi_indices: dict[Path, Path] = {}
    joined = _split_recordings(paths)
    for path in paths:
        if reason := reason_to_skip(path):
            yield [Entry(path, note=reason)]
            continue
        found = []
        if _place(path) not in roi_indices:
            try:
                scenes = joined.get(path) or read_scenes(path)
                scenes = [own for own in scenes if _place(own.files[0]) not in roi_indices]
            except (OSError, ValueError, ImportError, MemoryError) as error:
                yield [Entry(path, status="failed", note=in_plain_words(error))]
                continue
            counts = Counter(scene.files[0] for scene in scenes)
            for number, scene in enumerate(scenes):
                first = path.parent / scene.files[0].name
                name = (
                    stem_of(first)
                    if stems[first.parent, stem_of(first).lower()] == 1
                    else first.name
                )
                several = counts[scene.files[0]] > 1
                note = f"Scene {number}: {scene.image.name}".strip(": ") if several else ""
                found.append(Entry(first, scene, name + f".scene{number}" * several, note=note))
                for file in scene.files:
                    roi_indices.setdefault(_place(file), first)
        owner = roi_indices.get(_place(path))
        if owner != path:
            note = (
                f"It is part of {owner.name}'s image."
                if owner
                else "It only describes other files."
            )
            found.append(Entry(path, note=note))
        yield found
