"""Passing Python objects between the processes of one machine, in files."""

import copy
import io
import pickle
import struct
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from .scratch import Scratch, blaming_temporary_folder

# In bytes. Arrays start on this grid, as freshly allocated ones do.
_ALIGNMENT = 64
# The first that leaves arrays where they lie.
_PROTOCOL = 5
_FOOTER = struct.Struct("<Q")


class _SharingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Scratch):
            return value.shared()
        if type(value).__module__.startswith("napari_sparsify."):
            # Another thread may be using it, and fill a cached property while it is written.
            rebuild, arguments, *state = value.__reduce_ex__(_PROTOCOL)
            return rebuild, arguments, *map(copy.copy, state)
        return super().reducer_override(value)


def dump(value: Any, path: Path, *, share_scratch: bool) -> None:
    """Write the value's arrays as they lie in memory, and then the pickle that refers to them.

    With `share_scratch`, the reader gets the very file of each `Scratch`, and else a copy.
    """
    pickler, pickled = _SharingPickler if share_scratch else cloudpickle.Pickler, io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler(pickled, protocol=_PROTOCOL, buffer_callback=buffers.append).dump(value)
    with blaming_temporary_folder(), path.open("rb+") as file:
        spans = []
        for buffer in buffers:
            start = file.seek(-file.tell() % _ALIGNMENT, io.SEEK_CUR)
            spans.append((start, start + file.write(buffer.raw())))
        index = file.tell()
        pickle.dump((pickled.getvalue(), spans), file)
        file.write(_FOOTER.pack(index))


def load(path: Path, *, mapped: bool) -> Any:
    """The value that was dumped. If `mapped`, its arrays share the file until they change."""
    content = np.asarray(np.memmap(path, mode="c")) if mapped else np.fromfile(path, np.uint8)
    (index,) = _FOOTER.unpack(content[-_FOOTER.size :].tobytes())
    pickled, spans = pickle.loads(content[index:].data)
    return pickle.loads(pickled, buffers=[content[start:stop].data for start, stop in spans])
