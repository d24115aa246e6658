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
# The files that folder runs themselves leave, other than results.
_BOOKKEEPING = re.compile(
    rf"{re.escape(HIDDEN_PREFIX)}.*|{LOG_NAME}|shared-.*\.(json|npz)", re.DOTALL
)


@dataclass(frozen=True)
class Entry:
    """One row of a folder run, before any work.

    With a `scene`, it is an image to denoise, and `name` is the stem of its result's name. Without
    one, `status` and `note` say why the `file` is passed over.

    A scene is one image of a file, which may hold several. The `status` is "skipped" or "failed".
    """

    file: Path
    scene: Scene | None = None
    name: str = ""
    status: str = "skipped"
    note: str = ""


def list_paths(folder: Path, destination: Path, recursive: bool) -> list[Path]:
    """Return the files, stores and unentered subfolders in a `folder`, in order of their names.

    Subfolders are entered if `recursive`, or if the folder is a BIDS dataset. The `destination`,
    the desktop's own files and those of earlier runs' bookkeeping are left out.
    """
    seen = {destination.resolve()}

    def walk(parent: Path) -> Iterator[Path]:
        seen.add(parent.resolve())
        for path in sorted(parent.iterdir()):
            name = path.name
            is_litter = name.startswith(DESKTOP_FILE_PREFIXES) or _BOOKKEEPING.fullmatch(name)
            if is_litter or (path.is_dir() and path.resolve() in seen):
                continue
            enter = (recursive or bids.is_dataset(folder)) and path.is_dir()
            if enter and not (is_store(path) or _reason_to_ignore(path)):
                yield from walk(path)
            else:
                yield path

    return list(walk(folder))


def _reason_to_ignore(path: Path) -> str:
    """Return why a path is neither entered nor denoised, or "" if there is no such reason."""
    if path.name.startswith("."):
        return "It is hidden."
    if path.name.endswith(PARTIAL):
        return "It is an unfinished result."
    if path.name in bids.OTHER_FOLDERS and bids.is_dataset(path.parent):
        return "It holds no raw scans."
    return ""


def reason_to_skip(path: Path) -> str:
    """Return a sentence on why a path is not denoised, or "" if it should be read as an image.

    It may open the file to tell. A file that cannot be opened gives "".
    """
    if reason := _reason_to_ignore(path):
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


def _identity(file: Path) -> Path:
    """Resolve a file's folder, but not the file itself.

    A link counts as a file of its own, since its name may be all that tells a user what it is.
    """
    return file.parent.resolve() / file.name


def _split_recordings(paths: Sequence[Path]) -> dict[Path, list[Scene]]:
    """Return ScanImage's recordings whose volumes span several files, by their first files."""
    recordings = {}
    tiffs = (path for path in paths if ending_of(path) in TIFF.endings)
    with suppress(OSError, ValueError):  # reading each file names the cause
        for sequence in numbered.sequences_in(tiffs):
            for scene in scanimage_parts.scenes_of(list(sequence.files.values())):
                recordings[scene.files[0]] = [scene]
    return recordings


def entries(paths: Sequence[Path]) -> Iterator[list[Entry]]:
    """Yield a list of entries for each path: its scenes, or the reason that it is passed over.

    An image that lies in several files is listed once, under the first of them.

    Its other files each get an entry that says so. Files are opened as they are reached.
    """
    stems = Counter(
        (path.parent, stem_of(path).lower()) for path in paths if not reason_to_skip(path)
    )
    # For each file of an image that has been listed, that image's first file.
    owners: dict[Path, Path] = {}
    joined = _split_recordings(paths)
    for path in paths:
        if reason := reason_to_skip(path):
            yield [Entry(path, note=reason)]
            continue
        listed = []
        if _identity(path) not in owners:
            try:
                scenes = joined.get(path) or read_scenes(path)
                scenes = [scene for scene in scenes if _identity(scene.files[0]) not in owners]
            except (OSError, ValueError, ImportError, MemoryError) as error:
                yield [Entry(path, status="failed", note=in_plain_words(error))]
                continue
            counts = Counter(scene.files[0] for scene in scenes)
            for number, scene in enumerate(scenes):
                first = path.parent / scene.files[0].name
                is_unique = stems[first.parent, stem_of(first).lower()] == 1
                name = stem_of(first) if is_unique else first.name
                note = ""
                if counts[scene.files[0]] > 1:
                    name += f".scene{number}"
                    note = f"Scene {number}: {scene.image.name}".strip(": ")
                listed.append(Entry(first, scene, name, note=note))
                for file in scene.files:
                    owners.setdefault(_identity(file), first)
        owner = owners.get(_identity(path))
        if owner != path:
            note = (
                f"It is part of {owner.name}'s image."
                if owner
                else "It only describes other files."
            )
            listed.append(Entry(path, note=note))
        yield listed
