"""`register`: a movie's motion, with no denoising."""

from collections.abc import Sequence
from typing import Any

from ..core.axis_options import AxisNames, AxisOption, ChannelAxis, UnitOption
from ..core.errors import InputError
from ..core.runtime import ProgressOption, running
from ..io.formats import read_if_path
from ..motion.guide import Guide
from ..motion.motion import Motion
from .cutting import schedule_of
from .inputs import Reader
from .series_axis import SeriesAxis
from .stack import Stack
from .window_motion import WindowMotion


def register(
    image: Any,
    *,
    channel: int | str | None = None,
    mask: Any = None,
    template: Any = None,
    axes: Sequence[AxisOption] | None = None,
    series_axis: SeriesAxis = "auto",
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    axis_names: AxisNames = None,
    spacing: Sequence[float] | None = None,
    unit: UnitOption = None,
    progress: ProgressOption = None,
    workers: int | None = None,
) -> Motion:
    """Find a movie's motion: its shifts, any smooth warping, and a scanner's line offset.

    The result's `register` method gives the registered movie, and `denoise` takes it as
    ``motion=``. Its `reliable` is False for each frame that could not be placed.

    Parameters
    ----------
    image
        A movie of planes or volumes, in any form that `denoise` takes. `mask` and `template` may be
        files too.
    channel
        The number or the name of the one channel to go by. By default all count.
    mask
        Follow only the part of a frame where this is nonzero, be it a single object.
    template
        What to register the frames to: another recording's mean image or its registered movie,
        with frames of the same shape. One set of ROIs then serves both.
    axes
        The two or three axes of a frame.
    series_axis
        The axis of the frames, if the image does not name it.
    channel_axis, rgb, axis_names, spacing, unit, progress, workers
        As in `denoise`.

    Examples
    --------
    >>> from napari_sparsify import firing_neurons
    >>> movie = firing_neurons(shake=2)[1][:20]
    >>> motion = register(movie)
    >>> motion.found, bool(motion.reliable.all()), motion.register(movie).shape == movie.shape
    (True, True, True)
    """
    keywords: dict[str, Any] = {"axes": axes, "series_axis": series_axis, "rgb": rgb, "unit": unit}
    keywords |= {"channel_axis": channel_axis, "axis_names": axis_names, "spacing": spacing}
    stack = Stack.of(image, keywords, trusts_names=True)
    if stack.series is None:
        raise InputError(
            "There are no frames of one scene to register. If it is a movie, name its axes, as in "
            "axis_names='TYX'."
        )
    with running(progress, workers):
        guide = Guide.of(stack.axes, channel, read_if_path(mask), read_if_path(template))
        motion = WindowMotion(Reader(stack, schedule_of(stack)), guide).of_all_frames()
    if template is not None and not motion.reliable.any():
        raise InputError(
            "No frame matches the template. It must show the same specimen, at the same scale and "
            "less than 40% of a frame away."
        )
    return motion
