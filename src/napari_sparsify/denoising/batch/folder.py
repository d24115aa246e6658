"""Denoising every image in a folder.

A *scene* is one image of a file, which may hold several. A *row* is a dict with the `_COLUMNS` of
the log.
"""

import hashlib
import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import is_lazy
from ...core.checks import choice
from ...core.errors import FileError, InputError, WorkerError, in_plain_words
from ...core.executor import SELF_SUFFICIENT_BYTES, offloaded, only_threads, spread
from ...core.files import append_csv
from ...core.guard import guarded, guarding
from ...core.output import claimed
from ...core.runtime import ProgressOption, portion, running
from ...core.slices import sample_indices
from ...core.types import PathLike
from ...io import bids
from ...io.formats import ZARR, format_of, open_scene, read_scenes, stem_of
from ...models.union import Union
from ...motion.motion import Motion
from ...noise.estimate import Noise
from ..cutting import IMAGE_BYTES
from ..files import with_files_read
from ..options import Options
from ..stack import Stack
from .file_job import FileJob, output_name, stack_with_phase
from .listing import LOG_NAME, Entry, entries, list_paths, reason_to_skip
from .movies import notes_on_frames
from .sharing import SHARING, Shared

# A shared noise estimate or model is fitted to this many files.
_POOLED_FILES = 12
_COLUMNS = ("file", "output", "status", "method", "sigma", "seconds", "note")
# Files are listed at most this far ahead of their work, since listing reads some formats' pixels.
_LISTED_FILES = 1024
_LISTED_BYTES = 2**29


def denoise_folder(
    source: PathLike,
    destination: PathLike,
    *,
    share: str = "none",
    recursive: bool = False,
    overwrite: bool = False,
    progress: ProgressOption = None,
    workers: int | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Denoise every scene of every image in `source` to ``<name>.denoised.ome.tif``.

    NIfTI and DICOM give ``.nii.gz``, OME-Zarr and BART's files their own kind, and a BIDS dataset
    a derivative. Small files are denoised side by side.
    Anything else, and a file that cannot be read, is logged and passed over. The same call resumes
    an interrupted run. Axes, voxel sizes and channels come from each file.

    Parameters
    ----------
    share
        "noise", "model" or "both" fits these once, to a sample of all files, so that control and
        treated samples are filtered alike; they are saved in `destination`. A file that they do
        not suit gets its own, and its row says so. "none" fits each file.
    recursive
        Enter subfolders too, and repeat them in `destination`.
    overwrite
        Replace an output that is from other data or settings. By default its file fails.
    progress, workers, **settings
        As in `denoise`.

    Returns
    -------
    One row for each file or scene, as also appended to ``denoise-log.csv``. Its "status" is
    "done", "already done", "skipped" or "failed", and its "note" gives the reason.
    """
    with running(progress, workers):
        return list(
            rows_of(
                source,
                destination,
                share=share,
                recursive=recursive,
                overwrite=overwrite,
                **settings,
            )
        )


def rows_of(
    source: PathLike,
    destination: PathLike,
    *,
    share: str = "none",
    recursive: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Iterator[dict[str, Any]]:
    """Do the work of `denoise_folder`, and yield its rows in order as their files are done.

    Call it inside `running`.
    """
    source, destination = (Path(path).expanduser().absolute() for path in (source, destination))
    share_noise, share_model = choice("share", share, SHARING)
    if not source.is_dir():
        raise InputError(f"{source} is not a folder.")
    paths = list_paths(source, destination, recursive)
    if not (images := [path for path in paths if not reason_to_skip(path)]):
        has_folders = any(map(Path.is_dir, paths))
        cure = " Pass recursive=True to enter its subfolders." if has_folders else ""
        raise InputError(f"{source} holds no images.{cure}")
    description = bids.derivative_description(source)
    with guarding():
        settings = with_files_read(settings)
        inputs = guarded()
    run = _Folder(
        source, destination, settings, Shared(), overwrite, notes_on_frames(images), inputs
    )
    log = destination / LOG_NAME
    with portion(0.05):
        options = _checked_options(images, settings)
        destination.mkdir(parents=True, exist_ok=True)
        # Other runs may be writing to the same folder.
        with claimed(log, wait=True):
            if description is not None:
                bids.begin_derivative(destination, description, [LOG_NAME, "shared-*"])
            if options is not None and share != "none":
                picks = [images[n] for (n,) in sample_indices((len(images),), _POOLED_FILES)]
                shared = Shared.fit(
                    _stacks(picks, settings), options, destination, share_noise, share_model
                )
                run = replace(run, settings={**settings, "method": options.method}, shared=shared)
    row_for = offloaded(run.row_for)

    def row_or_failure(entry: Entry) -> dict[str, Any]:
        """Return the entry's row, which says "failed" if its worker process died."""
        try:
            return run.row_for(entry) if entry.scene is None else row_for(entry)
        except WorkerError as error:
            return run.row_for(replace(entry, scene=None, status="failed", note=str(error)))

    # Other processes may not be able to open an array of the user's.
    with only_threads() if any(map(is_lazy, settings.values())) else nullcontext():
        for group in _in_groups(entry for of_path in entries(paths) for entry in of_path):
            bytes_each = max(map(_working_bytes, group))
            is_small = bytes_each < SELF_SUFFICIENT_BYTES
            with portion(0.95 * len(group) / len(paths)):
                for row in spread(
                    row_or_failure, group, bytes_each, divisible=True, portable=is_small
                ):
                    with claimed(log, wait=True):
                        append_csv(log, [row])
                    yield row


def _working_bytes(entry: Entry) -> int:
    """Return about how much memory denoising the entry takes, or 0 if it is passed over."""
    return 0 if entry.scene is None else IMAGE_BYTES * math.prod(entry.scene.image.shape)


def _in_groups(listed: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Yield the groups of entries that are denoised side by side.

    A large image is a group by itself, so that it has all the workers.
    """
    group: list[Entry] = []
    size = 0
    for entry in listed:
        is_large = _working_bytes(entry) >= SELF_SUFFICIENT_BYTES
        if group and (is_large or len(group) >= _LISTED_FILES or size >= _LISTED_BYTES):
            yield group
            group, size = [], 0
        group.append(entry)
        size += _LISTED_BYTES if is_large else entry.scene.image.nbytes if entry.scene else 0
    if group:
        yield group


def _stacks(files: Sequence[Path], settings: dict[str, Any]) -> Iterator[Stack]:
    """Yield one scene of each file that can be read with these `settings` of `denoise`.

    The nth file gives its nth scene, counting round. Other files are skipped silently here, and are
    reported in their turn.
    """
    for number, file in enumerate(files):
        try:
            scenes = read_scenes(file)
            stack = stack_with_phase(scenes[number % len(scenes)].image, file, settings)[0].cached()
            stack.sample(stack.sample_indices(0)[:1], 1)
        except (InputError, OSError, ImportError, MemoryError):
            continue
        yield stack


def _checked_options(files: Sequence[Path], settings: dict[str, Any]) -> Options | None:
    """Return the options for the first file that the settings suit, or None if none is readable.

    Settings that suit none of the first readable files fail here, once, and not for every file.
    """
    failure = None
    for stack in _stacks(files[:_POOLED_FILES], settings):
        try:
            return Options.of(stack, settings)
        except InputError as error:
            failure = failure or error
    if failure is not None:
        raise failure
    return _checked_options(files[_POOLED_FILES:], settings) if files[_POOLED_FILES:] else None


@lru_cache(maxsize=16)  # a file's scenes follow each other
def _content_digest(files: tuple[tuple[Path, int, int], ...]) -> Any:
    """Return a SHA-256 object for the files' bytes. Their sizes and times only key the cache."""
    digest = hashlib.sha256()
    for file, _, _ in files:
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest


def _digest(paths: Sequence[Path], settings: dict[str, Any], sidecars: bytes) -> str:
    """Return a digest of an image's files and settings, to tell if an output is stale.

    It reads every byte of the `paths`, which are files or stores. `sidecars` is the content of the
    files that describe the image, as in BIDS.
    """

    def plain(value: Any) -> Any:
        """Return a setting that JSON cannot hold, such as an array or a model, as its values."""
        if isinstance(value, Noise):
            return value.as_lists()
        if isinstance(value, Motion):
            return value.placements.tobytes().hex()
        if isinstance(value, Union):
            return value.arrays
        return np.asarray(getattr(value, "matrices", value)).astype(str).tolist()

    files = [f for path in paths for f in (path, *sorted(path.rglob("*"))) if f.is_file()]
    stamped = tuple((file, file.stat().st_size, file.stat().st_ctime_ns) for file in files)
    digest = _content_digest(stamped).copy()
    digest.update(json.dumps(settings, default=plain, sort_keys=True).encode() + sidecars)
    return str(digest.hexdigest())


@dataclass(frozen=True)
class _Folder:
    """What all files of one folder run have in common. It is sent to the workers."""

    source: Path
    destination: Path
    settings: dict[str, Any]
    shared: Shared
    overwrite: bool
    # A note for each file that looks like a frame of a movie.
    notes: dict[Path, str]
    # The files that the settings were read from.
    inputs: frozenset[Path]

    def row_for(self, entry: Entry) -> dict[str, Any]:
        """Denoise an entry if it has a scene, and return its row of the log, with any failure."""
        name = entry.file.relative_to(self.source).as_posix()
        row = dict.fromkeys(_COLUMNS, "") | {
            "file": name,
            "status": entry.status,
            "note": entry.note,
        }
        try:
            with guarding([*self.inputs, *(entry.scene.files if entry.scene else ())]):
                outcome = {} if entry.scene is None else self._denoise(entry)
        except CancelledError:
            raise
        except Exception as error:
            outcome = {"status": "failed", "note": in_plain_words(error)}
        return row | outcome | {"note": f"{entry.note} {outcome.get('note', '')}".strip()}

    def _denoise(self, entry: Entry) -> dict[str, Any]:
        """Denoise and save an entry unless that is already done, and return its cells of the log.

        It waits if another process is writing the same output. Failures are raised.
        """
        assert entry.scene is not None
        started = time.perf_counter()
        name = entry.file.relative_to(self.source).with_name(output_name(entry.file, entry.name))
        output = self.destination / name
        image = open_scene(entry.file, [entry.scene], 0)
        image = replace(image, name=entry.scene.image.name or stem_of(entry.file))
        phase_file = bids.other_part(entry.file, "mag", "phase")
        files = (*entry.scene.files, *filter(None, [phase_file]))
        with portion(0.02):
            stack, phase = stack_with_phase(image, entry.file, self.settings)
            settings, note = self.shared.for_image(stack.cached(), self.settings)
        sidecars = getattr(image.axes.provenance, "sidecars", {})
        digest = _digest(files, settings, b"".join(sidecars.values()))
        output.parent.mkdir(parents=True, exist_ok=True)
        with claimed(output, wait=True) as claim:
            job = FileJob(stack, phase, output)
            # The list checks every output, so that any stale one is refused.
            if all([_is_done(file, digest, self.overwrite) for file in job.outputs]):  # noqa: C419
                return {"output": name.as_posix(), "status": "already done"}
            record = {"source": entry.file.name, "job": digest}
            with portion(0.98):
                result = job.run(settings, record, claim)
        notes = [note, self.notes.get(entry.file, ""), *result.notes]
        return {
            "output": name.as_posix(),
            "status": "done",
            "method": result.settings["method"],
            "sigma": " ".join(f"{level:.4g}" for level in np.atleast_1d(result.noise.sigma)),
            "seconds": round(time.perf_counter() - started, 2),
            "note": " ".join(filter(None, notes)),
        }


def _is_done(output: Path, job: str, overwrite: bool) -> bool:
    """True if `output` exists, and its saved settings have this `job`, which `_digest` gave.

    An output that is damaged or from another job raises `FileError`, or with `overwrite` gives
    False. A damaged folder that is not OME-Zarr is refused even then.
    """
    if not (output.exists() or output.is_symlink()):
        return False
    try:
        with guarding():  # looking at it does not make it an input
            same = read_scenes(output)[0].image.settings.get("job") == job
    except (FileError, OSError) as error:
        if overwrite and (not output.is_dir() or format_of(output) is ZARR):
            return False
        raise FileError(
            f"{output.name} exists, but is damaged. Delete it and run again."
        ) from error
    if not (same or overwrite):
        raise FileError(
            f"{output.name} exists, from other data or settings. It was left as it is: pass "
            "overwrite= to replace it."
        )
    return bool(same)
