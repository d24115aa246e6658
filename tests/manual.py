"""The manual's examples, and the files that they name. As a script, it redraws their pictures."""

import ast
import contextlib
import re
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from matplotlib.figure import Figure
from raw_files import write_cfl, write_twix, write_twix_blocks
from scenes import coil_kspace, noisy, phantom, picture
from vendor_files import counts, write_czi

import napari_sparsify as nsp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Code after which the sample movie is its first `frames`, cropped to `side` pixels.
CUT_THE_SAMPLE = """
import napari_sparsify as nsp
def part_of_the_sample(shake=0, whole=nsp.firing_neurons):
    clean, noisy, cells = (own[..., :{side}, :{side}] for own in whole(shake))
    return clean[:{frames}].copy(), noisy[:{frames}].copy(), cells
nsp.firing_neurons = part_of_the_sample
"""


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for own, code in fenced if own == language]


def write_files(side=32):
    """In the working folder. Returns the arrays that examples take as given."""
    write_czi("cells.czi", [counts(1, 2, 3, 32, 32)])
    Path("raw").mkdir()
    for number in range(2):
        tifffile.imwrite(f"raw/{number}.tif", noisy(picture(32), seed=number))
    tifffile.imwrite("movie.tif", noisy(np.stack([picture(32)] * 8)), metadata={"axes": "TYX"})
    tifffile.imwrite("labels.tif", np.eye(32, dtype="u1"))
    mask = nsp.sampling_mask((side, side), "lines", acceleration=1.5)
    kspace = coil_kspace(phantom(side, side))
    oversampled = coil_kspace(np.pad(phantom(side, side), [(0, 0), (side // 2, side // 2)]))
    write_twix(Path("meas.dat"), np.stack([oversampled] * 2), [0, 4])
    for name in ("part-mag_dwi", "task-motor_bold", "part-phase_dwi"):
        series = noisy(np.stack([picture(32) + 100] * 4)[:, None], 5) / (
            99 if "phase" in name else 1
        )
        nibabel.Nifti1Image(series.T, np.eye(4)).to_filename(f"sub-01_{name}.nii.gz")
    echoes = [
        (oversampled[:, line] / 2**echo, [], {"Lin": line, "Eco": echo})
        for echo, line in np.ndindex(3, side)
    ]
    times = {"lContrasts": 3, **{f"alTE[{echo}]": 20_000 * (echo + 1) for echo in range(3)}}
    write_twix_blocks(Path("echoes.dat"), echoes, side, 2 * side, "se", times)
    spokes = np.outer(np.arange(-16, 16) / 2, np.exp(1.94j * np.arange(26)))
    write_cfl(Path("traj.cfl"), np.stack([spokes.real, spokes.imag, 0 * spokes.real]))
    write_cfl(Path("spokes.cfl"), np.exp(-np.abs(spokes))[None])
    return {"kspace": kspace, "mask": mask, "echoes": np.stack([kspace, kspace / 2]) * mask}


def run(code, scope):
    """As a notebook's cell: returns the value of a last line that is an expression."""
    tree = ast.parse(code)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(tree, "example", "exec"), scope)
    return eval(ast.unparse(last), scope)


if __name__ == "__main__":
    for page in PAGES:
        name = f"images/{page.stem}.png"
        first = next(iter(blocks(page, "python")), "")
        if name in page.read_text(encoding="utf-8") and ".plot(" in first:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                figure = run(first, write_files(128))
            assert isinstance(figure, Figure)
            figure.savefig(ROOT / "docs" / name, dpi=80)
