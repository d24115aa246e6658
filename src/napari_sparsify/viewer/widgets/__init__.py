"""The dock widgets. They gather arguments from layers, and draw a workbench."""

from .denoise import DenoiseWidget
from .learn import LearnWidget
from .measure import MeasureWidget
from .reconstruct import ReconstructWidget
from .register import RegisterWidget
from .traces import TracesWidget

__all__ = [
    "DenoiseWidget",
    "LearnWidget",
    "MeasureWidget",
    "ReconstructWidget",
    "RegisterWidget",
    "TracesWidget",
]
