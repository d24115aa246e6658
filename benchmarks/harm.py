"""Fields that a specimen fills: whether the defaults make any worse, and whether they say so."""

import numpy as np
from common import data_folder, gain, heading, row
from scipy import ndimage

import napari_sparsify as nsp

# In dB: a result's loss against a run that is told σ, and an estimate's excess over the true gain.
SHORT, TOO_HIGH = 1.5, 3.0


data, scores = data_folder(__doc__), []
heading("Gain in dB", "Case", "Default", "Told σ", "Estimated", "Noise")
for path in sorted(data.glob("busy/*.npz")):
    clean, noisy = (np.load(path)[name].astype(float) for name in ("clean", "noisy"))
    result = nsp.denoise(noisy)
    told = nsp.denoise(noisy, sigma=np.sqrt(clean.mean()))
    scores.append(
        [*(gain(own.image, noisy, clean) for own in (result, told)), result.estimated_gain]
    )
    row(path.stem, *scores[-1], result.noise.describe())

default, told, estimated = np.transpose(scores)
heading(f"Of {len(scores)} cases", "Measure", "Cases", "Worst, dB")
row("Worse than the input", np.sum(default < 0), default.min())
row(
    f"Over {SHORT} dB short of a run that is told σ",
    np.sum(told - default > SHORT),
    np.max(told - default),
)
row(
    f"Estimated gain over {TOO_HIGH:g} dB too high",
    np.sum(estimated - default > TOO_HIGH),
    np.nanmax(estimated - default),
)
row("No estimated gain, since the data cannot tell", np.isnan(estimated).sum(), "")

heading("Real MRI series: RMS distance from the other half's mean", "Series", "Input", "Default")
for name in ("asl", "spinal_fmri"):
    series = np.asarray(nsp.read_image(data / f"series/{name}.nii.gz"), float)
    first, second = np.array_split(series, 2)
    both = (first, nsp.denoise(first, axis_names="TZYX").image)
    row(name, *(np.sqrt(np.mean((own - second.mean(axis=0)) ** 2)) for own in both))

radius = np.hypot(*np.indices((56, 56)) - 27.5)
anatomy = ndimage.zoom(
    np.load(data / "stacks/mni152_t1_clean.npy")[24:36:2] * 4.0, (1, 56 / 96, 56 / 96)
)
deviation, middle = 14 * (1 + 1.2 * np.exp(-(radius**2) / 250)), radius < 8
parts = np.random.default_rng(0).normal(0, deviation, (2, 24, *anatomy.shape))
series = np.hypot(anatomy * (radius < 24) + parts[0], parts[1])
result = nsp.denoise(series, axis_names="TZYX")
heading("A still series under a g-factor of 1 to 2.2, in the middle", "Measure", "Over the input's")
left = [own[..., middle].std(axis=0).mean() for own in (result.image, series)]
errors = [(own - anatomy)[..., middle].std() for own in (result.image, series)]
row("Deviation over time", f"{left[0] / left[1]:.0%}")
row("RMS error", f"{errors[0] / errors[1]:.0%}")
row(
    "The noise map, over the true level",
    f"{np.mean((result.noise_map / deviation)[..., middle]):.0%}",
)
