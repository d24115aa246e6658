"""Fields that a specimen fills: whether the defaults make any worse, and whether they say so."""

import numpy as np
from common import data_folder, heading, row

import napari_sparsify as nsp

# In dB: a result's loss against a run that is told σ, and an estimate's excess over the true gain.
SHORT, TOO_HIGH = 1.5, 3.0


def gain(image: np.ndarray, noisy: np.ndarray, clean: np.ndarray) -> float:
    return float(10 * np.log10(np.mean((noisy - clean) ** 2) / np.mean((image - clean) ** 2)))


scores = []
heading("Gain in dB", "Case", "Default", "Told σ", "Estimated", "Noise")
for path in sorted(data_folder(__doc__).glob("busy/*.npz")):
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
    np.max(estimated - default),
)
