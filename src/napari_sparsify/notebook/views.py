"""What the canvas shows for a state of the workbench."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..app.details import ATOMS_HELP, COLORMAPS, UNION_HELP
from ..app.runs import Run
from ..app.subjects import Subject
from ..app.tools.denoise import is_rough
from ..app.workbench import Workbench
from ..core.axes import Axes
from ..core.axis_options import resolve_axes
from ..core.types import Array
from ..models.model import Model
from ..models.union import Union
from ..mri.scan import Scan
from .pictures import Picture


@dataclass(frozen=True)
class View:
    """One picture, or two on either side of the curtain, that share these `axes`.

    `run` is the run on whose image they lie. It is None for an input, a mosaic or a mask.

    The *curtain* is the dividing line that the user drags. `caption` is the text under the canvas.
    """

    axes: Axes
    pictures: tuple[Picture, ...]
    caption: str = ""
    run: Run | None = None


def view_of_subject(subject: Subject) -> View:
    """Return the view of an input by itself. A scan shows its zero-filled image."""
    image, scan = subject.shown, subject.raw_scan
    title = "Input" if scan is None or scan.fully_sampled else "Zero filled"
    return View(image.axes, (Picture(title, image.data, coarser=image.coarser),))


def view_of(bench: Workbench) -> View | None:
    """Return the view of the chosen run and what it is compared with, or else of the subject.

    The chosen run's picture comes last. With no run and no subject, there is no view.
    """
    if (run := bench.chosen) is None:
        return view_of_subject(bench.subject) if bench.subject else None
    pictured, role = run.outcome.pictured, bench.shown
    runs, detail = [*filter(None, [bench.against]), run], run.offered.get(role)
    if isinstance(run.result, Model) and not role:
        caption = UNION_HELP if isinstance(pictured, Union) else ATOMS_HELP
        by_title: dict[str, object] = {shown.name: shown.result for shown in runs}
        return _view_off_image(by_title, _mosaic, (-1, 1), caption)
    if detail is not None and detail.look in ("atoms", "mask") and role in run.details:
        by_title = {
            f"{shown.name}: {detail.title}": shown.details[role]
            for shown in runs
            if role in shown.details
        }
        if detail.look == "atoms":
            return _view_off_image(by_title, _mosaic, (-1, 1), detail.caption)
        return _view_off_image(by_title, _samples, (0, 1), detail.caption)
    pictures = [_picture(shown, role if role in shown.offered else "") for shown in runs]
    if bench.comparing and bench.against is None:
        title, values = run.tool.input_of(pictured)
        given = run.call.first if run.call else None
        coarser = given.shown.coarser if isinstance(given, Subject) else ()
        pictures.insert(0, Picture(title, values, coarser=coarser))
    return View(resolve_axes(run.axes), tuple(pictures), detail.caption if detail else "", run)


def _picture(run: Run, role: str) -> Picture:
    """Return the picture of the run's detail of that `role`, or of its result for "".

    A detail that is not yet computed gives a picture with no data. A long series that is not yet
    denoised gives its `rough` frames, which are quick estimates.
    """
    result = run.outcome.pictured
    is_pending = not getattr(result, "is_at_hand", True)
    if not role:
        if is_rough(result):
            return Picture(f"{run.name} (rough)", result.rough, on_demand=True)
        coarser = getattr(result, "coarser", ())
        return Picture(run.name, result.image, on_demand=is_pending, coarser=coarser)
    detail = run.offered[role]
    values = None if detail.look in ("atoms", "mask") else run.details.get(role)
    title = f"{run.name}: {detail.title}"
    if values is None:
        title += " (working…)"
    picture = Picture(title, values, on_demand=is_pending, is_registered=detail.is_registered)
    if detail.look not in COLORMAPS:
        return picture
    return replace(
        picture,
        colormap=COLORMAPS[detail.look],
        unit=detail.unit,
        scale=f"{run.tool.title} {detail.title}",
        limits=partial(detail.limits, result),
    )


def _mosaic(model: Model) -> Array:
    return model.mosaic()


def _samples(scan: Scan) -> Array:
    """Return the scan's sampling mask as 0 and 1, without its axes of length 1."""
    return np.squeeze(scan.mask).astype(np.uint8)


def _view_off_image(
    by_title: dict[str, object],
    drawn: Callable[..., Array],
    limits: tuple[float, float],
    caption: str,
) -> View:
    """Return a view of models or scans, each `drawn` as an array that does not lie on the image.

    The last is the chosen run's. A rival's array is left out unless the two shapes differ only by
    leading axes, along which the smaller is repeated.

    `by_title` has the models or scans by their pictures' titles. `limits` are the fixed contrast
    limits.
    """
    arrays = {title: drawn(value) for title, value in by_title.items()}
    shapes = [array.shape for array in arrays.values()]
    chosen = shapes[-1]
    shape = max((rival for rival in shapes if rival[-len(chosen) :] == chosen), key=len)
    pictures = [
        Picture(title, np.broadcast_to(array, shape), scale="", limits=lambda *_: limits)
        for title, array in arrays.items()
        if array.shape == shape[-array.ndim :]
    ]
    names = "TYX" if any(isinstance(value, Union) for value in by_title.values()) else None
    axes = resolve_axes(Axes.unnamed(shape), channel_axis=None, axis_names=names)
    return View(axes, tuple(pictures), caption)
