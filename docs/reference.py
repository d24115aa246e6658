"""Write docs/api.md from the docstrings of the public names. A test checks that it is current."""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path
from typing import Any

import napari_sparsify as nsp
from napari_sparsify.noise.profile import NoiseProfile
from napari_sparsify.notebook.explorer import Explorer
from napari_sparsify.papers.union_of_transforms import Classes
from napari_sparsify.viewer.jobs import Job

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API

This page is made from the docstrings, by `python docs/reference.py`. Everything is in the package
`napari_sparsify`, which imports neither napari nor Qt. `__version__` is its version, and
`explorers` lists the explorers that `explore` has made.

- Wherever a function takes an image, a scan, a mask, a model or a noise estimate, it also takes the
  name of its file.
- An axis is given by its number or its name. `axis_names` says what each axis is. In `reconstruct`
  and `read_kspace`, `axes` does that too, while elsewhere it picks the spatial axes.
- Every function that may run for long takes `progress`, `workers` and, if it samples, `rng`, as
  [`denoise`](#denoise) does. BLAS is limited to one thread during the call.
- Results cannot be modified, and `np.asarray(result)` is their image.
- Bad input raises `ValueError` or `TypeError`, and a cancelled job
  `concurrent.futures.CancelledError`.
"""

# Each part of the page has its functions, and its classes with those members that are for users.
PARTS: dict[str, dict[Any, str]] = {
    "Denoising": {
        nsp.denoise: "",
        nsp.denoise_to_disk: "",
        nsp.denoise_folder: "",
        nsp.load_result: "",
        nsp.Denoised: """image axes noise settings residual notes verdict noise_map uncertainty
            estimated_gain removed_signal error_map metrics models union classes motion moves
            registered mean_image max_image activity_image rough measure traces series_atoms
            residual_structure calibrated methods_text plot save""",
        nsp.Outline: "corners at name",
    },
    "Measuring noise": {
        nsp.estimate_noise: "",
        nsp.load_noise: "",
        nsp.Noise: "sigma notes profiles plot save",
        NoiseProfile: """sigma intensity deviation spectrum correlation patterns still_patterns
            patchy photon repeats coils lags fixed""",
    },
    "Registration": {
        nsp.register: "",
        nsp.load_motion: "",
        nsp.Motion: """fields shifts warping line_offsets reliable names found notes furthest
            in_view distances at register describe plot save""",
    },
    "Learning": {
        nsp.learn: "",
        nsp.learn_signals: "",
        nsp.load_model: "",
        nsp.Model: """kind matrix patch_shape sparsity history energy_share encode decode
            approximate response mosaic methods_text plot save""",
        Classes: "cosines means transforms variances shares",
        nsp.Approximation: "image residual error_map psnr kept metrics plot",
    },
    "MRI": {
        nsp.read_kspace: "",
        nsp.sampling_mask: "",
        nsp.reconstruct: "",
        nsp.Scan: """data mask axes kspace_axes image_geometry acquisition spacing slice_spacing
            acceleration fully_sampled mask_shape zero_filled undersample from_image from_array
            plot""",
        nsp.Reconstruction: """image axes scan settings rss maps failed gradient_delays notes
            uncertainty detail_kept g_factor zero_filled models history histories error_map metrics
            measure calibrated methods_text plot save""",
    },
    "Images and their axes": {
        nsp.read_image: "",
        nsp.firing_neurons: "",
        nsp.Image: "data axes name coarser settings magnitude notes",
        nsp.Axes: "channels directions",
        nsp.Axis: "name size role step unit origin positions position",
        nsp.Channel: "name colour excitation emission",
        nsp.AmbiguousFileError: "keyword choices",
    },
    "Notebooks and napari": {
        nsp.explore: "",
        Explorer: "result results regions table subject model code run wait",
        nsp.submit: "",
        nsp.show: "",
        Job: "result cancel cancelled done watch layers progress code trouble",
        nsp.Progress: "fraction stage snapshot",
    },
}


def sections_of(thing: Any) -> dict[str, str]:
    """Return the sections of a docstring in NumPy's style, with "" for the text before them."""
    if not (text := inspect.getdoc(thing)):
        raise ValueError(f"{thing} has no docstring.")
    first, *rest = re.split(r"^(\w+)\n-+\n", text, flags=re.MULTILINE)
    return {"": first} | dict(zip(rest[::2], rest[1::2], strict=True))


def one_line(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


def table(header: str, rows: list[tuple[str, str]]) -> list[str]:
    """Return a table of names and their meanings as one paragraph, or none if it has no rows."""
    lines = [f"| `{name}` | {one_line(text).replace('|', '&#124;')} |" for name, text in rows]
    return ["\n".join([f"| {header} | Meaning |", "|---|---|", *lines])] if rows else []


def entries(section: str) -> list[tuple[str, str]]:
    """Return the names and indented descriptions of a section such as "Parameters"."""
    return re.findall(r"^(\S.*)\n((?: .*\n?)+)", section, re.MULTILINE)


def prose(text: str) -> list[str]:
    return [one_line(paragraph) for paragraph in text.split("\n\n") if paragraph.strip()]


def call(function: Any, name: str) -> str:
    """Return the signature without its annotations and without `self`."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def function_entry(function: Any, name: str, level: str = "###") -> list[str]:
    sections = sections_of(function)
    signature = textwrap.fill(call(function, name), 100, subsequent_indent="    ")
    returns = prose(sections.get("Returns", ""))
    return [
        f"{level} {name}",
        f"```\n{signature}\n```",
        *prose(sections[""]),
        *table("Parameter", entries(sections.get("Parameters", ""))),
        *([f"**Returns:** {returns[0]}", *returns[1:]] if returns else []),
    ]


def class_entry(cls: type, members: str) -> list[str]:
    sections, rows, methods = sections_of(cls), [], []
    fields = {
        name: (names, text)
        for base in reversed(cls.__mro__[:-1])
        for names, text in entries(sections_of(base).get("Attributes", ""))
        for name in names.split(", ")
    }
    for name in members.split():
        if name in fields:
            rows += [] if fields[name] in rows else [fields[name]]
        elif isinstance(member := getattr(cls, name), property | cached_property):
            rows.append((name, sections_of(member)[""]))
        elif len(sections_of(member)) == 1:
            rows.append((call(member, name), sections_of(member)[""]))
        else:
            methods += function_entry(member, f"{cls.__name__}.{name}", "####")
    return [f"### {cls.__name__}", *prose(sections[""]), *table("Member", rows), *methods]


def page() -> str:
    """Return the whole of docs/api.md."""
    contents = [
        f"| {part} | {', '.join(f'[`{t.__name__}`](#{t.__name__.lower()})' for t in things)} |"
        for part, things in PARTS.items()
    ]
    paragraphs = [INTRODUCTION.strip(), "\n".join(["| Topic | Names |", "|---|---|", *contents])]
    for part, things in PARTS.items():
        paragraphs.append(f"## {part}")
        for thing, members in things.items():
            if inspect.isclass(thing):
                paragraphs += class_entry(thing, members)
            else:
                paragraphs += function_entry(thing, thing.__name__)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
