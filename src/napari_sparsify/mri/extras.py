"""Libraries that only the ``mri`` extra installs."""

import importlib
from typing import Any


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from napari-sparsify's 'mri' extra. In the project's folder, "
            'run: pip install ".[mri]"'
        ) from error
