"""Reading a model's file, whatever its kind."""

from pathlib import Path

from ..core.files import read_archive, reading
from ..core.types import PathLike
from ..models.model import Model, model_from
from ..models.union import FILE_VERSION, union_from
from . import formats  # noqa: F401  (it lets the model's methods take an image's file name)


def load_model(path: PathLike) -> Model:
    """Read a file written by `Model.save`. Nothing in it is unpickled or run."""
    path = Path(path).expanduser()
    with reading(path, "a model"):
        header, arrays = read_archive(path, "model", FILE_VERSION)
        return (union_from if header["kind"] == "union" else model_from)(header, arrays)
