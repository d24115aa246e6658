"""Draw the README's first picture, from a simulation and two pictures that dependencies ship."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.viewer.samples import head_slice

FRAME = 82

clean, movie, _ = nsp.firing_neurons(shake=2)
neurons = nsp.denoise(movie)

stain = 255 - data.immunohistochemistry().mean(axis=-1)
photons = np.random.default_rng(0).poisson(stain / 5)
tissue = nsp.denoise(photons)

mask = nsp.sampling_mask((256, 256), "lines", acceleration=4)
head = nsp.reconstruct(nsp.Scan.from_image(head_slice() / head_slice().max()).undersample(mask))

gland, face = np.s_[20:276, 20:276], np.s_[20:228, 24:232]
COLUMNS = [
    ("A movie at 3 photons a pixel", movie[FRAME], neurons.image[FRAME], "magma", (0.5, 11)),
    ("One image with shot noise", photons[gland], tissue.image[gland], "gray", (8, 42)),
    (
        "MRI from a quarter of the lines",
        head.zero_filled[face],
        abs(head.image)[face],
        "gray",
        (0, 1),
    ),
]
atoms = [
    ("Atoms learned from the tissue", tissue.models[0].mosaic()),
    ("Atoms learned from the movie", neurons.union.mosaic()[4, :73, :73]),
]

figure = Figure(figsize=(12, 6.3), layout="constrained", facecolor="black")
panels = figure.subplots(2, 4)
for (above, below), (title, before, after, colours, limits) in zip(panels.T, COLUMNS, strict=False):
    for panel, image, label in ((above, before, title), (below, after, "Sparsify")):
        panel.imshow(image, colours, vmin=limits[0], vmax=limits[1], interpolation="nearest")
        panel.set_title(label, color="white")
for panel, (title, mosaic) in zip(panels[:, -1], atoms, strict=True):
    panel.imshow(mosaic, "gray", vmin=-1, vmax=1, interpolation="nearest")
    panel.set_title(title, color="white")
for panel in panels.flat:
    panel.set_axis_off()
figure.savefig(Path(__file__).with_name("images") / "overview.png", dpi=100)
