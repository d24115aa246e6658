"""Denoising every image in a folder."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ...core.arrays import is_lazy
from ...core.checks import choice
from ...core.errors import FileError, InputError, in_plain_words
from ...core.files import SCRATCH_PREFIX, append_csv, scratch_beside
from ...core.runtime import ProgressOption, portion, running, steps
from ...core.slices import sample_indices
from ...core.types import PathLike
from ...io.formats import DICOM, NIFTI, ZARR, format_of, opened, read_scenes, stem_of, write_image
from ...noise.estimate import Noise
from ..api import denoise
from ..options import Options
from ..stack import AXIS_KEYWORDS, Stack
from .listing import LOG_NAME, RESULT_MARK, Entry, entries, list_paths, reason_to_skip
from .sharing import SHARING, Shared

_POOLED_FILES = 12
_COLUMNS = ("file", "output", "status", "method", "sigma", "seconds", "note")
# Results stay in the format that their users' other programs read.
_ENDINGS = {NIFTI: ".nii.gz", DICOM: ".nii.gz", ZARR: ".ome.zarr"}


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

    NIfTI and DICOM give ``.nii.gz``, and OME-Zarr ``.ome.zarr``. Anything else, and a file that
    cannot be read, is logged and passed over. The same call resumes an interrupted
    run. Axes, voxel sizes and channels come from each file.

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
    source, destination = (Path(path).expanduser().absolute() for path in (source, destination))
    share_noise, share_model = choice("share", share, SHARING)
    if not source.is_dir():
        raise InputError(f"{source} is not a folder.")
    paths = list_paths(source, destination, recursive)
    if not (images := [path for path in paths if not reason_to_skip(path)]):
        cure = " Pass recursive=True to enter its subfolders." * any(map(Path.is_dir, paths))
        raise InputError(f"{source} holds no images.{cure}")
    with running(progress, workers):
        run = _Run(source, destination, settings, Shared(), overwrite)
        with portion(0.05):
            options = _checked_options(images, settings)
            destination.mkdir(parents=True, exist_ok=True)
            if options is not None and share != "none":
                picks = [images[n] for (n,) in sample_indices((len(images),), _POOLED_FILES)]
                with run.lock:
                    shared = Shared.fit(
                        _stacks(picks, settings), options, destination, share_noise, share_model
                    )
                run = replace(run, settings={**settings, "method": options.method}, shared=shared)
        rows = []
        with portion(0.95):
            for _, found in zip(steps(paths), entries(paths), strict=True):
                for entry in steps(found):
                    rows.append(run.row_for(entry))
                    with run.lock:
                        append_csv(destination / LOG_NAME, rows[-1:])
        return rows


def output_name(file: Path, stem: str) -> str:
    return stem + RESULT_MARK + _ENDINGS.get(format_of(file), ".ome.tif")  # type: ignore[arg-type]


def _stacks(files: Sequence[Path], settings: dict[str, Any]) -> Iterator[Stack]:
    """A scene of each file that can be read. The others are reported in their turn."""
    for number, file in enumerate(files):
        try:
            scenes = read_scenes(file)
            stack = Stack.of(scenes[number % len(scenes)].image, dict(settings)).cached()
            stack.sample(stack.sample_indices(0)[:1], 1)
        except (InputError, OSError, ImportError, MemoryError):
            continue
        yield stack


def _checked_options(files: Sequence[Path], settings: dict[str, Any]) -> Options | None:
    """Settings that suit none of the first files fail once, here."""
    failure = None
    for stack in _stacks(files[:_POOLED_FILES], settings):
        try:
            return Options.of(stack, {k: v for k, v in settings.items() if k not in AXIS_KEYWORDS})
        except InputError as error:
            failure = failure or error
    if failure is not None:
        raise failure
    return _checked_options(files[_POOLED_FILES:], settings) if files[_POOLED_FILES:] else None


@lru_cache(maxsize=1)  # a file's scenes follow each other
def _content_digest(files: tuple[tuple[Path, int, int], ...]) -> Any:
    digest = hashlib.sha256()
    for file, _, _ in files:
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest


def _digest(paths: Sequence[Path], settings: dict[str, Any]) -> str:
    """Stands for an image's files and settings, to tell a finished output from a stale one."""

    def plain(value: Any) -> Any:
        if isinstance(value, Noise):
            return value.as_lists()
        return np.asarray(getattr(value, "matrices", value)).astype(str).tolist()

    files = [f for path in paths for f in (path, *sorted(path.rglob("*"))) if f.is_file()]
    stamped = tuple((file, file.stat().st_size, file.stat().st_ctime_ns) for file in files)
    digest = _content_digest(stamped).copy()
    digest.update(json.dumps(settings, default=plain, sort_keys=True).encode())
    return str(digest.hexdigest())


@dataclass(frozen=True)
class _Run:
    source: Path
    destination: Path
    settings: dict[str, Any]
    shared: Shared
    overwrite: bool

    @property
    def lock(self) -> FileLock:
        """Other runs may be writing to the same folder."""
        return FileLock(self.destination / f"{SCRATCH_PREFIX}lock")

    def row_for(self, entry: Entry) -> dict[str, Any]:
        name = entry.file.relative_to(self.source).as_posix()
        row = dict.fromkeys(_COLUMNS, "") | {
            "file": name,
            "status": entry.status,
            "note": entry.note,
        }
        try:
            outcome = {} if entry.scene is None else self._denoise(entry)
        except CancelledError:
            raise
        except Exception as error:
            outcome = {"status": "failed", "note": in_plain_words(error)}
        return row | outcome | {"note": f"{entry.note} {outcome.get('note', '')}".strip()}

    def _denoise(self, entry: Entry) -> dict[str, Any]:
        assert entry.scene is not None
        started = time.perf_counter()
        name = entry.file.relative_to(self.source).with_name(output_name(entry.file, entry.name))
        output = self.destination / name
        image = replace(entry.scene.image, name=entry.scene.image.name or stem_of(entry.file))
        with portion(0.02):
            settings, note = self.shared.for_image(
                Stack.of(image, dict(self.settings)).cached(), self.settings
            )
        job = _digest(entry.scene.files, settings)
        if _is_done(output, job, self.overwrite):
            return {"output": name.as_posix(), "status": "already done"}
        image = replace(opened(entry.file, [entry.scene], 0), name=image.name)
        working = 0.05 if is_lazy(image.data) else 0.9
        with portion(working):
            result = denoise(image, **settings)
        saved = {**result.saved_settings, "source": entry.file.name, "job": job}
        output.parent.mkdir(parents=True, exist_ok=True)
        scratch = scratch_beside(output)
        try:
            with portion(0.98 - working):
                write_image(
                    scratch, replace(image, data=result.image, axes=result.axes, settings=saved)
                )
            with self.lock:
                if _is_done(output, job, self.overwrite):
                    return {"output": name.as_posix(), "status": "already done"}
                if output.is_dir():  # a store, which a rename does not replace
                    output.rename(old := scratch_beside(output))
                    scratch.rename(output)
                    shutil.rmtree(old)
                else:
                    scratch.replace(output)
        finally:
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink(missing_ok=True)
        return {
            "output": name.as_posix(),
            "status": "done",
            "method": result.settings["method"],
            "sigma": " ".join(f"{level:.4g}" for level in np.atleast_1d(result.noise.sigma)),
            "seconds": round(time.perf_counter() - started, 2),
            "note": " ".join([note, *result.notes]).strip(),
        }


def _is_done(output: Path, job: str, overwrite: bool) -> bool:
    """Whether the output is this job's. Any other is an error, unless it is to be overwritten."""
    if not (output.exists() or output.is_symlink()):
        return False
    try:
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
