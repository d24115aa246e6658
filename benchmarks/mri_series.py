"""MRI series and volumes with nothing tuned, against BART at its best prior and weight."""

import numpy as np
from common import data_folder, heading, psnr, row, with_peak_memory
from mri_trials import Case, Trial, beating_heart, cases, noise, ring_of_coils

import napari_sparsify as nsp
from napari_sparsify.mri.fourier import resize, to_image, to_kspace


def compare(case: Case) -> None:
    trial, truth = Trial(case), np.abs(case.truth)
    theirs, prior, their_seconds = trial.bart()
    (ours, seconds), (fixed, _) = trial.ours(), trial.ours(method="dct")
    scores = [psnr(image, truth, truth.max()) for image in (theirs, ours, fixed)]
    curves = [
        f"{np.abs(image[:, case.region].mean(1) / truth[:, case.region].mean(1) - 1).max():.1%}"
        for image in (ours, theirs)
        if case.region is not None
    ]
    row(
        case.name,
        f"{scores[0]:.2f} ({prior})",
        *scores[1:],
        seconds / their_seconds,
        ", ".join(curves),
    )


def size() -> None:
    heading(
        "16 coils × 256×256", "Frames", "Peak MB of the process", "Time a frame over that of 10"
    )
    heart = to_image(resize(to_kspace(beating_heart(data, 30)[0]), (256, 256))).astype("c8")
    coils, first = ring_of_coils(16, (256, 256)).astype("c8"), None
    masks = nsp.sampling_mask((256, 256), "lines", acceleration=8, frames=30)
    for frames in (10, 30):
        kspace = np.array(
            [
                (to_kspace(a * coils) + noise(coils.shape, 0.005).astype("c8")) * m
                for a, m in zip(heart[:frames], masks, strict=False)
            ]
        )
        seconds, _, peak = with_peak_memory(
            lambda k=kspace: nsp.reconstruct(k, coil_axis=1, series_axis=0)
        )
        first = first or seconds / frames
        row(frames, round(peak / 1e6), seconds / frames / first)


data = data_folder(__doc__)
heading(
    "PSNR in dB",
    "Data",
    "BART (prior)",
    "Default",
    "dct",
    "Time over BART's",
    "Error of the uptake curve",
)
for case in cases(data):
    compare(case)
size()
