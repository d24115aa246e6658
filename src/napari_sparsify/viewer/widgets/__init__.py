"""The dock widgets, which draw the panels in Qt."""

from .docks import (
    DenoiseWidget,
    LearnWidget,
    MeasureWidget,
    ReconstructWidget,
    RegisterWidget,
    TracesWidget,
)

__all__ = [
    "DenoiseWidget",
    "LearnWidget",
    "MeasureWidget",
    "ReconstructWidget",
    "RegisterWidget",
    "TracesWidget",
]
