"""Denoise a folder of TIFFs with one noise estimate and one model, so that all are filtered alike.

With no folders given, this makes a control and a treated image in a temporary folder.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from skimage import data

import napari_sparsify as nsp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", nargs="?", type=Path)
parser.add_argument("destination", nargs="?", type=Path, help="by default, source/denoised")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    source = arguments.source or Path(scratch)
    if arguments.source is None:
        cell = data.cell()[250:506, 290:546] / 255
        for name, photons in (("control", 20), ("treated", 40)):
            counts = np.random.default_rng(photons).poisson(photons * cell)
            tifffile.imwrite(source / f"{name}.tif", counts.astype(np.uint16))

    # Run it again after an interruption: finished files are passed over.
    destination = arguments.destination or source / "denoised"
    for row in nsp.denoise_folder(source, destination, share="both", progress=True):
        print(row["file"], row["status"], row["note"])
