"""Denoise images and reconstruct MRI with sparse models learned from the data itself.

Importing this package imports neither napari nor Qt.
"""

from .core.axes import Axes, Axis, Channel
from .core.errors import AmbiguousFileError
from .core.files import VERSION as __version__
from .core.image import Image
from .core.runtime import Progress
from .core.samples import firing_neurons
from .denoising.api import denoise
from .denoising.batch.folder import denoise_folder
from .denoising.batch.store import denoise_to_disk
from .denoising.noise.estimate import Noise, load_noise
from .denoising.noise.survey import estimate_noise
from .denoising.result import Denoised
from .io.formats import read_image
from .models.approximation import Approximation
from .models.learning import learn, learn_signals
from .models.model import Model, load_model
from .mri.api import reconstruct
from .mri.formats.reader import read_kspace
from .mri.result import Reconstruction
from .mri.sampling import sampling_mask
from .mri.scan import Scan
from .viewer import show, submit
from .viewer.notebook import keep_kernel_answering

__all__ = [
    "AmbiguousFileError",
    "Approximation",
    "Axes",
    "Axis",
    "Channel",
    "Denoised",
    "Image",
    "Model",
    "Noise",
    "Progress",
    "Reconstruction",
    "Scan",
    "__version__",
    "denoise",
    "denoise_folder",
    "denoise_to_disk",
    "estimate_noise",
    "firing_neurons",
    "learn",
    "learn_signals",
    "load_model",
    "load_noise",
    "read_image",
    "read_kspace",
    "reconstruct",
    "sampling_mask",
    "show",
    "submit",
]

keep_kernel_answering()
