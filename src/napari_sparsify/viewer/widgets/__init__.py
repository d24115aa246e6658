"""The three dock widgets. They gather arguments and call `submit`, as a notebook does."""

from .denoise import DenoiseWidget
from .learn import LearnWidget
from .reconstruct import ReconstructWidget
from .traces import TracesWidget

__all__ = ["DenoiseWidget", "LearnWidget", "ReconstructWidget", "TracesWidget"]
