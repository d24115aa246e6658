"""Joining a ScanImage recording that was split into files in the middle of its volumes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes
from ..core.image import Image
from ..core.runtime import steps
from ..core.types import Array, Region
from . import scanimage, tiff
from .record import restored
from .scenes import Scene, lazy_array
from .tiff_pixels import open_tiff


def scenes_of(files: Sequence[Path]) -> list[Scene]:
    """Return a scene for each acquisition among numbered ScanImage `files`, given in order.

    It returns [] if no file begins within a time point, so that they can be read one by one, and
    also if any of them is truncated or is not ScanImage's.
    """
    spans = []
    has_cut_volume = False
    for file in steps(files):
        if not file.suffix.lower().startswith(".tif"):
            return []
        with open_tiff(file) as opened:
            if not (first := opened.pages.first).is_scanimage or tiff.is_cut_short(opened):
                return []
            start, count = scanimage.pages_before(first), len(opened.pages)
            has_cut_volume |= bool(start % scanimage.pages_of_time_point(first))
        spans.append((start, start + count))
    # A new acquisition begins where a file's frame numbers do not continue the previous file's.
    breaks = [n for n in range(1, len(files)) if spans[n][0] != spans[n - 1][1]]
    runs = itertools.pairwise([0, *breaks, len(files)]) if has_cut_volume else ()
    return [_joined(files[a:b], [stop - start for start, stop in spans[a:b]]) for a, b in runs]


def _joined(files: Sequence[Path], counts: Sequence[int]) -> Scene:
    """Return the files of one acquisition as a scene. `counts` are their numbers of pages."""
    with open_tiff(files[0]) as opened:
        first: Any = opened.pages.first
        layout = scanimage.layout_of(first, sum(counts))
        axes = Axes.of([*layout.axes, *tiff.axes_of_page(opened)])
    file_numbers = np.repeat(range(len(files)), counts)[layout.numbers]
    pages = layout.numbers - np.cumsum([0, *counts])[file_numbers]
    data = lazy_array(
        files,
        partial(_OpenFile, files),
        partial(_page_at, file_numbers, pages),
        axes.shape,
        (*[1] * pages.ndim, *first.shape),
        first.dtype,
        files_at=partial(_file_at, files, file_numbers),
    )
    image = restored(Image(data, axes, notes=layout.notes), None)
    return Scene(replace(image, name=files[0].stem), tuple(files))


class _OpenFile:
    """A handle on several `files`, which keeps only the one that was read last open."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files, self._number = files, 0
        self._opened: Any = open_tiff(files[0])

    def page(self, file: int, page: int) -> Array:
        """Read the page with the index `page` in the file with the index `file`."""
        if file != self._number:
            self.close()
            self._opened, self._number = open_tiff(self._files[file]), file
        self._opened.pages.useframes = True
        return np.asarray(self._opened.pages[page].asarray())

    def close(self) -> None:
        self._opened.close()


def _entry_at(values: Array, key: Region) -> int:
    """Return the entry of `values` at the start of `key`, along the leading axes."""
    return int(values[*(span.start for span in key[: values.ndim])])


def _page_at(file_numbers: Array, pages: Array, handle: _OpenFile, key: Region) -> Array:
    """Read the page at `key`.

    For each index of the leading axes, `file_numbers` has its file, and `pages` its page there.
    """
    return handle.page(_entry_at(file_numbers, key), _entry_at(pages, key))


def _file_at(files: Sequence[Path], file_numbers: Array, key: Region) -> list[Path]:
    return [files[_entry_at(file_numbers, key)]]
