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

# Each array starts at a multiple of so many bytes, as freshly allocated ones do.
_ALIGNMENT = 64
# The first pickle protocol that passes arrays out of band, without copying them.
_PROTOCOL = 5
# A file ends with the offset of its pickle.
_FOOTER = struct.Struct("<Q")


class _SharingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles each `Scratch` as a reference to its file."""

    def reducer_override(self, value: Any) -> Any:
        """Share a `Scratch`, and pickle this package's other objects from a copy of their state."""
        if isinstance(value, Scratch):
            return value.shared()
        if type(value).__module__.startswith("napari_sparsify."):
            # Another thread may be using it, and fill a cached property while it is written.
            rebuild, arguments, *state = value.__reduce_ex__(_PROTOCOL)
            return rebuild, arguments, *map(copy.copy, state)
        return super().reducer_override(value)


def dump(value: Any, path: Path, *, share_scratch: bool) -> None:
    """Write a value to the existing file `path`: its arrays' bytes, and then a pickle of the rest.

    With `share_scratch`, the reader shares the file of each `Scratch`. Otherwise it gets a copy.
    """
    pickler = _SharingPickler if share_scratch else cloudpickle.Pickler
    pickled = io.BytesIO()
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
    """Return the value that `dump` wrote. If `mapped`, its arrays are copy-on-write file maps."""
    content = np.asarray(np.memmap(path, mode="c")) if mapped else np.fromfile(path, np.uint8)
    (index,) = _FOOTER.unpack(content[-_FOOTER.size :].tobytes())
    pickled, spans = pickle.loads(content[index:].data)
    return pickle.loads(pickled, buffers=[content[start:stop].data for start, stop in spans])
