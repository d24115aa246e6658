"""What `explore` makes of the things that it takes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython import get_ipython

from ..app.inputs import read_any
from ..core.choosing import choose
from ..core.errors import FileError
from ..core.image import Image, as_image
from ..core.results import ImageResult
from ..models.approximation import Approximation
from ..models.model import Model
from ..mri.result import Reconstruction
from ..mri.scan import Scan
from .tools import Subject


def opened(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    try:
        return read_any(Path(value).expanduser())
    except FileError as error:
        if "=" in str(error):
            error.add_note(
                "Those keywords are read_image's or read_kspace's. Explore what that returns."
            )
        raise


def subject_of(value: Any, model: Model | None) -> Subject:
    if isinstance(value, Reconstruction):
        value = value.scan
    if isinstance(value, Scan):
        image = Image(value.zero_filled, value.image_geometry, scan=value)
        return Subject(replace(image, axes=choose(image.axes)), image, value, model)
    if isinstance(value, Model):
        return subject_of(value.mosaic(), None)
    if isinstance(value, ImageResult):
        model = value.model if isinstance(value, Approximation) else model
        magnitude = getattr(value, "settings", {}).get("magnitude", False)
        value = Image(value.source, value.axes, getattr(value, "name", ""), magnitude=magnitude)
    image = as_image(value)
    return Subject(replace(image, axes=choose(image.axes)), value, image.scan, model)


def variables(given: Any, subject: Subject) -> dict[int, str]:
    """The notebook's names for its objects, and the code for what was made of the `given` one."""
    known = {} if (shell := get_ipython()) is None else shell.user_ns
    names = {id(value): name for name, value in list(known.items()) if not name.startswith("_")}
    code = names.get(id(given))
    if isinstance(given, str | os.PathLike):
        code = f"nsp.{'read_image' if subject.scan is None else 'read_kspace'}({str(given)!r})"
    if code is None:
        return names
    if subject.scan is not None and not isinstance(given, Image):
        names[id(subject.scan)] = scan = code + ".scan" * isinstance(given, Reconstruction)
        code = f"nsp.Image({scan}.zero_filled, {scan}.image_geometry)"
    elif isinstance(given, ImageResult):
        magnitude = ", magnitude=True" * subject.image.magnitude
        code = f"nsp.Image({code}.source, {code}.axes{magnitude})"
    return names | {id(subject.given): code}
