"""The default reconstruction's time against one BART run, calibration included."""

import numpy as np
from common import data_folder, heading, row, timed
from mri_cases import cases

import napari_sparsify as nsp

ratios = [
    timed(nsp.reconstruct, case.scan)[1] / case.bart(0.003)[1]
    for case in cases(data_folder(__doc__))
]
heading("Time over one BART run", "Least", "Median", "Most")
row(*np.quantile(ratios, [0, 0.5, 1]))
