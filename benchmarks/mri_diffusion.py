"""Diffusion and fMRI series as scanners give them, beside dwidenoise at its best extent."""

import itertools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import nibabel
import numpy as np
from common import data_folder, heading, read, row
from scipy import fft, ndimage, stats

import napari_sparsify as nsp
from napari_sparsify.core.algebra import root_mean_square as rms

rng = np.random.default_rng(0)
EXTENTS = (3, 5, 7)


def brain(data: Path) -> tuple[np.ndarray, ...]:
    """Its mask, its shares of white matter and fluid, and the g-factor: each (z, y, x)."""
    t1 = ndimage.zoom(read(data / "stacks/mni152_t1_clean.npy")[22:38], 0.5, order=1)
    _, y, x = np.indices(t1.shape) - 23.5
    shares = np.clip((t1 - 185) / 30, 0, 1), np.clip((150 - t1) / 70, 0, 1)
    return np.hypot(y / 22, x / 19) < 1, *shares, 1 + 1.2 * np.exp(-(y**2 + x**2) / 190)


def acquired(series: np.ndarray, deviation: np.ndarray, share: float) -> tuple[np.ndarray, ...]:
    """Complex images without and with noise, of which partial Fourier keeps a `share` along y."""
    noise = deviation * (rng.normal(size=series.shape) + 1j * rng.normal(size=series.shape))
    kept = (fft.fftfreq(series.shape[-2]) >= 0.5 - share)[:, None]
    return tuple(
        fft.ifft(fft.fft(own, axis=-2) * kept, axis=-2) for own in (series, series + noise)
    )


def mp_pca(series: np.ndarray, error: Callable[[np.ndarray], float]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as name:
        source, target, found = f"{name}/in.nii", f"{name}/out.nii", []
        dtype = "c8" if np.iscomplexobj(series) else "f4"
        nibabel.Nifti1Image(series.T.astype(dtype), np.eye(4)).to_filename(source)
        for extent in EXTENTS:
            command = ["dwidenoise", "-quiet", "-force", "-extent", str(extent), source, target]
            subprocess.run(command, check=True)
            found.append(np.nan_to_num(np.asarray(nibabel.load(target, mmap=False).dataobj).T))
    return min(found, key=error)


def diffusion_scan(data: Path, share: float = 0.75, sigma: float = 4) -> dict[str, np.ndarray]:
    """4 volumes at b = 0 and 30 each at 1000 and 2500, with a phase of its own in every slice."""
    mask, white, fluid, g_factor = brain(data)
    b = np.r_[[0] * 4, [1] * 30, [2.5] * 30]
    directions = rng.normal(size=(len(b), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    fibres = ndimage.gaussian_filter(rng.normal(size=(3, *mask.shape)), (0, 3, 4, 4))
    along = np.tensordot(directions, fibres / np.linalg.norm(fibres, axis=0), 1) ** 2
    weight = b[:, None, None, None]
    axons = 0.5 * np.exp(-weight * 2 * along) + 0.5 * np.exp(-weight * (0.6 + 1.2 * along))
    grey = 0.6 * np.exp(-1.2 * weight) + 0.4 * np.exp(-0.4 * weight)
    tissue = 100 * white * axons + 130 * (1 - white) * grey
    clean = mask * ((1 - fluid) * tissue + 250 * fluid * np.exp(-3 * weight))
    bends = ndimage.gaussian_filter(rng.normal(size=clean.shape), 9, axes=(2, 3))
    offsets = rng.uniform(-np.pi, np.pi, (*clean.shape[:2], 1, 1))
    phase = 0.5 * g_factor + (weight > 0) * (offsets + np.sqrt(weight) * bends / bends.std())
    truth, noisy = acquired(clean * np.exp(1j * phase), sigma * g_factor, share)
    inner = ndimage.binary_erosion(mask, np.ones((1, 5, 5))) & (white > 0.5) & (fluid < 0.1)
    arrays = {"truth": np.abs(truth) * mask, "noisy": noisy * mask, "phase": phase}
    return arrays | {"mask": mask, "white": inner, "b": b, "directions": directions}


def tensor_scores(scan: dict[str, np.ndarray], series: np.ndarray) -> np.ndarray:
    """FA and mean kurtosis in white matter, by a weighted fit of the kurtosis tensor."""
    b, directions = scan["b"][:, None], scan["directions"]
    pairs = list(itertools.combinations_with_replacement(range(3), 2))
    second = np.stack([directions[:, own].prod(axis=1) for own in pairs], axis=1)
    fours = itertools.combinations_with_replacement(range(3), 4)
    fourth = np.stack([directions[:, own].prod(axis=1) for own in fours], axis=1)
    design = np.hstack([-b * second, b**2 / 6 * fourth, b**0])
    logs = np.log(np.maximum(np.abs(series[:, scan["white"]]), 0.5)).T
    weighted = design * np.exp(2 * logs @ np.linalg.pinv(design).T @ design.T)[..., None]
    fit = np.linalg.solve(weighted.mT @ design, weighted.mT @ logs[..., None])[..., 0]
    tensors = np.zeros((len(fit), 3, 3))
    tensors[:, *np.transpose(pairs)] = fit[:, :6]
    values = np.linalg.eigvalsh((tensors + tensors.mT) / 2)
    anisotropy = np.sqrt(1.5 * values.var(axis=1) / np.mean(values**2, axis=1))
    kurtosis = np.clip((fit[:, 6:-1] @ fourth.T) / (fit[:, :6] @ second.T) ** 2, -1, 4).mean(axis=1)
    return np.array([anisotropy, kurtosis])


def diffusion(data: Path, share: float, sigma: float) -> None:
    scan = diffusion_scan(data, share, sigma)
    noisy, truth = scan["noisy"], scan["truth"]

    def error(series: np.ndarray) -> float:
        return rms((np.abs(series) - truth)[:, scan["mask"]])

    names = {"axis_names": "TZYX"}
    found = {
        "Input": noisy,
        "dwidenoise": mp_pca(np.abs(noisy), error),
        "Ours": nsp.denoise(np.abs(noisy), magnitude=True, **names).image,
        "dwidenoise, complex": mp_pca(noisy, error),
        "dwidenoise, complex less the true phase": mp_pca(
            noisy / np.exp(1j * scan["phase"]), error
        ),
        "Ours, with phase": nsp.denoise(np.abs(noisy), phase=np.angle(noisy), **names).image,
    }
    title = f"Diffusion with {share:.0%} of k-space and σ = {sigma}"
    heading(title, "Method", "RMSE", "Bias of FA", "Bias of kurtosis", "RMS error of FA")
    for name, series in found.items():
        errors = tensor_scores(scan, series) - tensor_scores(scan, truth)
        row(
            name, error(series), *(f"{own:+.3f}" for own in errors.mean(1)), f"{rms(errors[0]):.3f}"
        )


def fmri_scan(data: Path, frames: int = 120) -> dict[str, np.ndarray]:
    """A block design, with 12 activations of 7 voxels and 3%, and a slow drift."""
    mask, white, fluid, g_factor = brain(data)
    rest = mask * 1000 * (1 - 0.2 * white + 0.3 * fluid)
    task = ndimage.gaussian_filter1d((np.arange(frames) // 10 % 2).astype(float), 1.2)
    seeds = np.zeros(mask.shape, bool)
    seeds[np.ix_((1, 6), (13, 24, 35), (17, 31))] = True
    active, times = ndimage.binary_dilation(seeds), np.linspace(-1, 1, frames)[:, None, None, None]
    clean = rest * (1 + 0.03 * active * task[:, None, None, None] + 0.005 * times)
    noisy = np.abs(acquired(clean, 12 * g_factor, 1)[1])
    return {"noisy": noisy, "truth": clean, "task": task, "active": active, "mask": mask}


def fmri_scores(scan: dict[str, np.ndarray], series: np.ndarray) -> list[str]:
    """Positives pass p < 0.001 in an ordinary least-squares test."""
    task, active = scan["task"], scan["active"]
    design = np.column_stack([task, np.linspace(-1, 1, len(task)), np.ones(len(task))])
    fit, true = (np.tensordot(np.linalg.pinv(design), own, 1) for own in (series, scan["truth"]))
    deviation = (series - np.tensordot(design, fit, 1)).std(axis=0, ddof=3) + 1e-9
    scores = fit[0] / deviation / np.sqrt(np.linalg.inv(design.T @ design)[0, 0])
    positive = scores > stats.t.isf(0.001, len(task) - 3)
    near = ndimage.binary_dilation(active, iterations=2)
    beside, elsewhere = near & ~active, scan["mask"] & ~near
    return [
        f"{fit[0, active].mean() / true[0, active].mean():.0%}",
        f"{fit[0, beside].mean() / true[0, active].mean():.1%}",
        *(f"{positive[own].mean():.1%}" for own in (active, beside, elsewhere)),
        f"{np.median((fit[2] / deviation)[scan['mask']]):.0f}",
    ]


def fmri(data: Path) -> None:
    scan = fmri_scan(data)
    found = {
        "Input": scan["noisy"],
        "dwidenoise": mp_pca(
            scan["noisy"], lambda own: rms((own - scan["truth"])[:, scan["mask"]])
        ),
        "Ours": nsp.denoise(scan["noisy"], axis_names="TZYX", magnitude=True).image,
    }
    columns = ("Amplitude kept", "Beside it", "Found", "False positives beside", "Elsewhere")
    heading("fMRI", "Method", *columns, "tSNR")
    for name, series in found.items():
        row(name, *fmri_scores(scan, series))


if __name__ == "__main__":
    folder = data_folder(__doc__)
    diffusion(folder, 0.75, 4)
    diffusion(folder, 1, 8)
    fmri(folder)
