"""The ``sparsify`` command. It imports only the tool that is asked for, and never Qt.

Each subcommand is a module with two functions. `add_arguments` declares its options. `work` takes
the input, the output, whether to overwrite, and the other options as the dictionary `given`, which
it may change. It yields a `Line` for each input.
"""

import argparse
import importlib
import re
import sys
from collections.abc import Sequence

from .. import __version__
from .options import with_negatives_joined

_COMMANDS = {
    "denoise": "denoise an image, a movie or a folder of them",
    "register": "take the motion out of a movie, with no denoising",
    "reconstruct": "reconstruct undersampled MRI",
    "measure": "measure regions in an image, a movie or a scan, before and after denoising",
    "learn": "learn a sparse model of an image or of a folder's images",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these `arguments`, by default the process's, and return its status.

    That is 0 if every input was done, 130 if the work was interrupted, and otherwise 1.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="sparsify", description="Sparse models, learned from the data itself."
    )
    parser.add_argument("--version", action="version", version=f"napari-sparsify {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {
        name: commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        for name, text in _COMMANDS.items()
    }
    if words and words[0] in parsers:
        command = importlib.import_module(f".{words[0]}", __name__)
        command.add_arguments(parsers[words[0]])
    given = vars(parser.parse_args(with_negatives_joined(words)))
    del given["command"]
    from .running import run

    flags = re.findall(r"--([\w-]+)", parsers[words[0]].format_usage())
    return run(command.work, given, {flag.replace("-", "_") for flag in flags})
