"""Set up an environment in .venv if there is none, then run the demo, the tests or the benchmarks.

python run.py demo              open napari and denoise a movie; with no screen, save screenshot.png
python run.py test              run the tests on all cores; further arguments go to pytest
python run.py benchmark         check the main claims in a minute or two, with no data to fetch
python run.py benchmark DATA    install the peers, and print every table of the manual
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
HEADLESS = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
VIRTUAL_SCREEN = ("xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x900x24")
DEBIAN_PACKAGES = (
    "xvfb xauth libgl1 libegl1 libopengl0 libglx-mesa0 libgl1-mesa-dri libglib2.0-0 "
    "libfontconfig1 libdbus-1-3 libx11-xcb1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 "
    "libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xkb1 "
    "fonts-dejavu-core"
)


def run(*command: str | Path) -> None:
    if code := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(code)


def install_system_packages() -> None:
    """What Debian needs: for Qt to draw, for a screen where there is none, and for venv."""
    if not shutil.which("apt-get"):
        if HEADLESS and not shutil.which("Xvfb"):
            sys.exit(
                "With no screen, napari needs Xvfb, OpenGL and Qt's xcb libraries: install them."
            )
        return
    query = ["dpkg-query", "--show", "--showformat=${Status} ${Package} ${Provides}\n"]
    listing = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    present = {
        word.strip(",") for line in listing if " ok installed " in line for word in line.split()
    }
    missing = [
        name for name in DEBIAN_PACKAGES.split()[0 if HEADLESS else 2 :] if name not in present
    ]
    # Debian's own Python can make no environment without this package.
    if not importlib.util.find_spec("ensurepip"):
        missing.append(f"python{sys.version_info.major}.{sys.version_info.minor}-venv")
    if not missing:
        return
    install = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
    if os.geteuid() != 0:
        sys.exit(f"Run this, then try again:\n\nsudo apt-get update && sudo {' '.join(install)}")
    run("apt-get", "update")
    run("env", "DEBIAN_FRONTEND=noninteractive", *install)


def install_project() -> None:
    """Again whenever the dependencies or the manifest change."""
    stamp = ENVIRONMENT / "installed"
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "napari.yaml"))
    wanted = hashlib.sha256(inputs).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[pyqt6,formats,mri,dev]")
    stamp.write_text(wanted)


def main() -> None:
    if sys.argv[1:2] not in (["demo"], ["test"], ["benchmark"]):
        sys.exit(__doc__)
    install_system_packages()
    print("Checking the environment; the first time takes a few minutes.", flush=True)
    install_project()
    command, *arguments = sys.argv[1:]
    screen = VIRTUAL_SCREEN if HEADLESS else ()
    if command == "test":
        # Many tests start a process, which would compile the package each time.
        run(PYTHON, "-m", "compileall", "-q", "src")
        run(PYTHON, "-m", "pytest", "-n", "auto", "--dist", "worksteal", *arguments)
    elif command == "benchmark":
        if arguments:
            arguments[0] = str(Path(arguments[0]).resolve())
            run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[benchmarks]")
        run(*screen, PYTHON, "benchmarks", *arguments)
    else:
        screenshot = ("--screenshot", "screenshot.png") if HEADLESS else ()
        run(*screen, PYTHON, "tutorials/drive_the_viewer.py", *screenshot)


if __name__ == "__main__":
    main()
