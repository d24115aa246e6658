"""The images in a folder, each once, and why anything else there is passed over."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import in_plain_words
from ...core.files import SCRATCH_PREFIX
from ...io.formats import format_of, read_scenes, stem_of
from ...io.ome_zarr import is_store
from ...io.scenes import Scene

LOG_NAME = "denoise-log.csv"
RESULT_MARK = ".denoised"
# What macOS leaves beside files, and our own bookkeeping.
_LITTER = (
    "._",
    ".DS_Store",
    SCRATCH_PREFIX,
    LOG_NAME,
    "shared-noise.",
    "shared-model",
    "shared-settings.",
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
    """Files and stores. Subfolders are listed too, unless they are entered."""
    seen = {destination.resolve()}

    def walk(parent: Path) -> Iterator[Path]:
        seen.add(parent.resolve())
        for path in sorted(parent.iterdir()):
            if path.name.startswith(_LITTER) or (path.is_dir() and path.resolve() in seen):
                continue
            enter = recursive and path.is_dir() and not path.name.startswith(".")
            yield from walk(path) if enter and not is_store(path) else [path]

    return list(walk(folder))


def reason_to_skip(path: Path) -> str:
    if path.name.startswith("."):
        return "It is hidden."
    if path.is_dir() and not is_store(path):
        return "It is a subfolder. Pass recursive=True to enter it."
    if RESULT_MARK in Path(stem_of(path)).suffixes:
        return "It is a result."
    try:
        return "" if format_of(path) else "It is not a known kind of image."
    except OSError:
        return ""  # reading it gives the cause


def entries(paths: Sequence[Path]) -> Iterator[list[Entry]]:
    """What each path adds. An image in several files belongs to the first of them."""
    stems = Counter(
        (path.parent, stem_of(path).lower()) for path in paths if not reason_to_skip(path)
    )
    owners: dict[Path, Path] = {}
    for path in paths:
        if reason := reason_to_skip(path):
            yield [Entry(path, note=reason)]
            continue
        found = []
        if path.resolve() not in owners:
            try:
                scenes = [s for s in read_scenes(path) if s.files[0].resolve() not in owners]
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
                    owners.setdefault(file.resolve(), first)
        owner = owners.get(path.resolve())
        if owner != path:
            note = (
                f"It is part of {owner.name}'s image."
                if owner
                else "It only describes other files."
            )
            found.append(Entry(path, note=note))
        yield found
