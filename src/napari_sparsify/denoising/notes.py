"""The sentences in which a result tells the user what happened to the data."""

from ..motion.motion import Motion
from ..noise.findings import KINDS
from .planner import Planner

_STILL_MOVES = "The denoised image itself still moves as the input does."


def noise_notes(planner: Planner) -> tuple[str, ...]:
    """Say what was removed and kept, and which kinds in ``remove=`` were not found.

    At a strength of 0 nothing is removed, so only the kinds that were not found are named.
    """
    options, noise = planner.options, planner.noise
    seen = {finding.kind for finding in noise.findings}
    absent = [KINDS[kind][0] for kind in options.choices.remove if kind not in seen]
    notes = noise.notes if options.strength else ()
    return (*notes, *(f"Found no sign of {name}." for name in absent))


def motion_notes(motion: Motion | None) -> tuple[str, ...]:
    """Say what motion was corrected. None stands for motion that has not been estimated yet."""
    if motion is None:
        return (f"Any motion is corrected in the registered movie. {_STILL_MOVES}",)
    if not motion.found:
        return motion.notes
    corrected = f"Corrected the motion in the registered movie: {motion.describe()}."
    return (*motion.notes, f"{corrected} {_STILL_MOVES}")
