"""The small plots under the picture."""

import numpy as np

from ..app.details import place_at_rest, traced_frames
from ..app.teaching import PatchCode
from ..core.figures import as_png, panels
from ..core.types import Shape
from ..denoising.result import Denoised

_DPI = 110


def traces_at(result: Denoised, point: Shape) -> bytes:
    series = result.settings["series_axis"]
    frames = traced_frames(result, point[series])
    pixel = [at for axis, at in enumerate(place_at_rest(result, point)) if axis != series]
    traces = result.traces(pixel, slice(frames.start, frames.stop), registered=result.moves)
    figure, (axes,) = panels(1, "")
    figure.set_size_inches(9, 2.2)
    styles = [("raw", "0.7", 1), ("denoised", "C0", 1.8)]
    for trace, (label, colour, width) in zip(traces, styles, strict=True):
        shown = np.abs(trace) if np.iscomplexobj(trace) else trace
        axes.plot(frames, shown, color=colour, label=label, linewidth=width)
    axes.set_xlabel(f"Frame, at pixel {', '.join(map(str, pixel))}{' at rest' * result.moves}")
    axes.margins(x=0)
    # Ticks that follow the size would change after the layout has made room for them.
    axes.locator_params(axis="y", nbins=4)
    axes.legend(loc="upper right", ncols=2)
    return as_png(figure, _DPI)


def patch_code(code: PatchCode) -> bytes:
    figure, every = panels(len(code.tiles), code.text)
    figure.set_size_inches(10, 1.9)
    for axes, (caption, values) in zip(every, code.tiles, strict=True):
        axes.imshow(values, cmap="gray", vmin=-1, vmax=1)
        axes.set(xticks=[], yticks=[], xlabel=caption)
    return as_png(figure, _DPI)
