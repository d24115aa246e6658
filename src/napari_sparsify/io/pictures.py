"""PNG and JPEG pictures."""

from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps

from ..core.axes import Axes, Axis
from ..core.image import Image
from .scenes import Scene


def read(path: Path) -> list[Scene]:
    """Return a picture as one scene in memory, with axes (y, x) and any colour.

    An animated PNG has a time axis first. A JPEG is turned upright as its EXIF data say.
    """
    with PIL.Image.open(path) as picture:
        animated = picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1
        if picture.format == "PNG":  # Pillow would keep only 8 of a colour picture's 16 bits
            decode = imagecodecs.apng_decode if animated else imagecodecs.png_decode
            values = decode(path.read_bytes())
        else:
            upright = PIL.ImageOps.exif_transpose(picture)
            values = np.asarray(upright.convert("L" if upright.mode == "L" else "RGB"))
    if values.ndim == animated + 3 and values.shape[-1] == 2:  # grey and alpha
        opaque = values[..., 1].min() == np.iinfo(values.dtype).max
        values = values[..., 0] if opaque else values[..., [0, 0, 0, 1]]
    names = ["t", "y", "x", "rgb"] if animated else ["y", "x", "rgb"]
    axes = Axes.of([Axis.named(*pair) for pair in zip(names, values.shape, strict=False)])
    return [Scene(Image(values, axes), (path,))]
