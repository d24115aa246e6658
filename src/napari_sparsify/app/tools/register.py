"""The Register tool: its settings, and how a motion is shown and saved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from ...core.arrays import as_source
from ...core.image import Image, as_image
from ...core.results import ImageResult
from ...denoising.registering import register
from ...io.formats import write_image
from ...motion.motion import Motion
from .. import inputs
from ..charts import Chart, frame_axis, in_colours
from ..details import Detail
from ..operation import Operation
from ..outcomes import Outcome
from ..saving import IMAGE_ENDINGS, SaveOption
from ..settings import Choice

MASK_HELP = "Follow only what lies inside these regions, be it a single object."
TEMPLATE_HELP = "Another recording's mean image or registered movie, so that ROIs serve both."
MOTION_FILES = SaveOption(
    "The motion",
    "motion",
    {"Shifts": ".csv", "Displacement fields": ".npy", "All of it, for Denoise": ".npz"},
    {"motion": True},
)
DISTANCES = Detail(
    "motion in pixels",
    "How far the scene at each pixel lies from its place in the registered movie.",
    "size",
    attrgetter("motion.distances"),
    attrgetter("motion.found"),
    "pixels",
    lambda result: result.motion.furthest or 1.0,
)
_OFFERED_CHANNELS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Registered(ImageResult):
    """The picture of a `motion`: `source` is the movie, and `image` is that movie registered."""

    motion: Motion

    @classmethod
    def of(cls, movie: Any, motion: Motion) -> "Registered":
        """Register a `movie`. If that is None, both images are the motion's `distances`."""
        source = motion.distances if movie is None else as_source(as_image(movie).data)
        # A motion's `spanned` axes are its series axis and then those of space.
        axes = replace(motion.axes, spanned=motion.axes.spanned[1:])
        return cls(source if movie is None else motion.register(source), source, axes, motion)

    def save(self, path: Path) -> int:
        """Write the registered movie, and return the number of clipped pixels."""
        return write_image(path, Image(self.image, self.axes), None)


def motion_chart(motion: Motion) -> Chart:
    """Return a chart of the first slice's shifts in pixels, with unreliable frames shaded.

    It has a curve for each axis of space. A *slice* is a part that moves on its own, such as one
    position of several.
    """
    times, label = frame_axis(motion.axes[motion.axes.spanned[0]])
    first = (0,) * (motion.reliable.ndim - 1)
    shifts = zip(motion.names, motion.shifts[first].T, strict=True)
    curves = in_colours({name: (times, along_axis) for name, along_axis in shifts})
    return Chart("Motion", label, "Shift (pixels)", curves, doubted=~motion.reliable[first])


class Register(Operation):
    """The tool for `register`. A `Motion` has no image, so it is shown as a `Registered` movie."""

    def review(self, result: Motion, first: Any, keywords: Mapping[str, Any]) -> Outcome:
        return Outcome(result, picture=Registered.of(first, result))

    def summary(self, outcome: Outcome, took: str, *, with_offers: bool) -> str:
        return "\n".join([f"Registered{took}: {outcome.result.describe()}.", *outcome.result.notes])

    def charts(self, outcome: Outcome) -> list[Chart]:
        return [motion_chart(outcome.result)]

    def save_options(self, result: Motion) -> list[SaveOption]:
        movie = SaveOption("The registered movie", self.noun, IMAGE_ENDINGS, of_picture=True)
        return [movie, replace(MOTION_FILES, options={})]


REGISTER = Register(
    register,
    {"image": inputs.as_channels, "mask": inputs.as_region, "template": inputs.as_channels},
    settings={
        "channel": Choice(
            "Go by channel",
            "The one channel that the motion is taken from, counted from 0.",
            {"All": None, **{str(number): number for number in range(_OFFERED_CHANNELS)}},
        )
    },
    title="Register",
    help="Take the motion out of a movie, with no denoising.",
    noun="registered",
    result_types=(Motion,),
    details={"motion": DISTANCES},
)
