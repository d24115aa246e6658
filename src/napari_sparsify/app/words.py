"""Messages that name Python's keywords, in the words of the controls that stand for those."""

import re

_CONTROLS = {
    "axes": "Axis",
    "axis_names": "Axis",
    "background": "Background",
    "calibration_scan": "Calibration scan",
    "channel_axis": "Axis",
    "coil_axis": "Coils",
    "keep": "Keep",
    "magnitude": "MRI magnitude",
    "maps": "Coil maps",
    "method": "Method",
    "model": "Model",
    "motion": "Motion",
    "noise_scan": "Noise scan",
    "patch_size": "Patch size",
    "phase": "Phase",
    "recursive": "With its subfolders",
    "remove": "Also remove",
    "rgb": "Axis",
    "series_axis": "Axis",
    "sigma": "Noise σ",
    "strength": "Strength",
    "trajectory": "With a trajectory",
}
NEEDS_TRAJECTORY = "is a radial or spiral scan. In Reconstruct MRI, open it “With a trajectory”."
_KEYWORD = re.compile(
    rf"(?<![\w/.-])({'|'.join(_CONTROLS)})=(?:\[.*?\]|\(.*?\)|'.*?'|[\w-]+(?:\.\d+)?)?"
)
_SENTENCE = re.compile(r"\S.*?(?:\.(?=\s|$)|$)", re.MULTILINE)


def with_control_names(text: str) -> str:
    """Return a message with its Python keywords replaced by the labels of their controls.

    For example, "If it is depth, pass axis_names= with Z." becomes "If it is depth, use “Axis”."
    """
    return _SENTENCE.sub(lambda match: _reworded(match[0]), text)


def _reworded(sentence: str) -> str:
    """Reword one sentence. After "pass", all the rest gives way to the first keyword's control."""
    if (keyword := _KEYWORD.search(sentence)) is None:
        return sentence
    if verb := re.search(r"\b[Pp]ass\b", sentence[: keyword.start()]):
        use = "Use" if verb[0] == "Pass" else "use"
        return f"{sentence[: verb.start()]}{use} “{_CONTROLS[keyword[1]]}”."
    return _KEYWORD.sub(lambda match: f"“{_CONTROLS[match[1]]}”", sentence)
