"""Run the benchmarks, each in a process of its own, and print their tables as Markdown.

With no folder of data it runs the quick form, on data that it makes or that a dependency ships.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

# In the order of docs/benchmarks.md, and then of docs/papers.md.
SCRIPTS = [
    *("microscopy", "untidy", "harm", "movies", "recordings", "registration"),
    *("mri", "mri_speed", "mri_series", "mri_scanners", "mri_sense"),
    *("white_noise", "noise_level", "spots", "series", "responses", "measurements"),
    *("mri_diffusion", "uncertainty", "speed", "window", "cores", "files", "scaling"),
    *("poster", "analysis", "analysis_speed"),
]

parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
parser.add_argument("data", nargs="?", type=Path, help="laid out as docs/benchmarks.md says")
parser.add_argument("names", nargs="*", help=f"only these, of: {', '.join(SCRIPTS)}")
given = parser.parse_args()
if given.data and not given.data.is_dir():
    parser.error(f"{given.data} is not a folder")
if unknown := [name for name in given.names if name not in SCRIPTS]:
    parser.error(f"there is no benchmark called {unknown[0]}")

failed = []
for name in (given.names or SCRIPTS) if given.data else ["quick"]:
    print(f"\n## {name}", flush=True)
    started = time.monotonic()
    script = Path(__file__).with_name(f"{name}.py")
    if subprocess.run([sys.executable, script, *filter(None, [given.data])]).returncode:
        failed.append(name)
    print(f"\n{name} took {time.monotonic() - started:.0f} s.", flush=True)
sys.exit(f"These did not finish: {', '.join(failed)}." if failed else 0)
