"""Pictures for notebooks and widgets. Figures are made without pyplot, so no screen is needed."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Drawable:
    """A base class for objects that show their `plot` when they are a notebook cell's value."""

    def plot(self) -> Figure:
        """Return a Matplotlib figure that shows this object."""
        raise NotImplementedError

    def _repr_png_(self) -> bytes:
        return as_png(self.plot())


def as_png(figure: Figure, dpi: int = 72) -> bytes:
    """Return a figure as the bytes of a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    """Return a figure with this `title` and its `count` subplots, which lie in one row."""
    from matplotlib.figure import Figure  # slow to import, and only pictures need it

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:
            return as_png(self)

    figure = NotebookFigure(figsize=(max(3.6 * count, 7), 4), layout="constrained")
    figure.suptitle(title, parse_math=False, fontsize=11)
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def contrast_limits(values: Array, *, signed: bool = False) -> tuple[float, float]:
    """Return display limits (low, high) that a few extreme pixels do not decide.

    They are the 0.1 and 99.9 percentiles of the finite real `values`, of which up to a million are
    sampled, and `high` is always above `low`. If `signed`, they are minus and plus the 99.9
    percentile of the magnitudes.
    """
    values = np.ma.compressed(np.ma.masked_invalid(values.ravel()[:: values.size // 10**6 + 1]))
    if values.size == 0:
        return 0.0, 1.0
    values = np.abs(values.astype(float)) if signed else values.astype(float)
    low, high = (float(limit) for limit in np.percentile(values, [0.1, 99.9]))
    if high <= low:
        high = float(values.max())
    if signed:
        return -(high or 1.0), high or 1.0
    return low, high if high > low else low + (abs(low) or 1.0)


def draw_image(
    axes: Axes,
    image: Array,
    title: str,
    limits: tuple[float, float] | None = None,
    colormap: str = "gray",
) -> None:
    """Draw an image of (rows, columns), or RGB(A) with the colours last, on a subplot.

    Complex values are shown as magnitudes. `limits` default to the image's `contrast_limits`. Any
    `colormap` but gray gets a colour bar.
    """
    image = np.abs(image) if np.iscomplexobj(image) else image.astype(float)
    low, high = limits or contrast_limits(image)
    if image.ndim == 3:
        axes.imshow(np.nan_to_num(np.clip((image[..., :3] - low) / (high - low), 0, 1)))
    else:
        shown = axes.imshow(image, cmap=colormap, vmin=low, vmax=high)
        if colormap != "gray":
            axes.figure.colorbar(shown, ax=axes, shrink=0.7)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_axis_off()


def draw_history(axes: Axes, history: Mapping[str, Sequence[float] | Array]) -> None:
    """Plot the first entry of a `history` against the iteration.

    A history maps each quantity's name to its value at every iteration. The first is the one that
    should fall, such as the objective.
    """
    name, values = next(iter(history.items()))
    axes.plot(np.arange(1, len(values) + 1), values, marker="." if len(values) < 3 else None)
    axes.set(xlabel="Iteration", ylabel=name.replace("_", " ").capitalize())


def describe_metrics(metrics: Mapping[str, Any] | None) -> str:
    """Return the PSNR and SSIM from `metrics.compare` as text, or "" if there are no scores."""
    if not metrics:
        return ""
    return f"PSNR {metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f}"
