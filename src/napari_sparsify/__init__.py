"""Denoise images and reconstruct MRI with sparse models learned from the data itself.

Each name in ``__init__.pyi`` is imported at its first use. Only the viewer's need napari or Qt.
"""

from importlib.metadata import version

from lazy_loader import attach_stub

from .viewer.notebook import keep_kernel_answering

__version__ = version("napari-sparsify")
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
__all__ = [*__all__, "__version__"]

keep_kernel_answering()
