"""Builds PyCUDA against NVIDIA's header wheels, for a machine with a driver but no toolkit.

Run it with the interpreter that PyCUDA is for. It needs g++ and Python's headers.
"""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from ptxscope.gpu.discovery import driver_version

PIP = [sys.executable, "-m", "pip"]


def installed_driver() -> Path:
    search = f"{os.environ['PATH']}:/sbin:/usr/sbin"
    listed = subprocess.run(
        ["ldconfig", "-p"], capture_output=True, text=True, env={"PATH": search}
    )
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [f"{folder}/libcuda.so.1" for folder in folders]
    paths += re.findall(r"libcuda\.so\.1 \([^)]*64[^)]*\) => (.*)", listed.stdout)
    for path in filter(os.path.exists, paths):
        return Path(path)
    sys.exit("libcuda.so.1 was not found; install NVIDIA's driver, or name it with --driver")


def header_wheels(release: tuple[int, int]) -> list[str]:
    """None newer than the driver: later headers rename functions to versions that it lacks."""
    major, minor = release
    suffix = f"-cu{major}" if major < 13 else ""
    return [
        f"nvidia-cuda-{name}{suffix}<{major}.{minor + 1}" for name in ("runtime", "profiler-api")
    ]


def fetch_headers(release: tuple[int, int], folder: Path) -> list[str]:
    """The include folders, of wheels kept apart from those that nvcc compiles with."""
    wheels = header_wheels(release)
    install = [*PIP, "install", "-q", "--no-deps", "--target", str(folder), *wheels]
    if subprocess.run(install).returncode:
        sys.exit(f"pip cannot get {' and '.join(wheels)}; check the network, or update the driver")
    return [str(each) for each in folder.glob("nvidia/*/include")]


def build(driver: Path, target: Path | None, scratch: Path) -> None:
    if not (release := driver_version(str(driver.absolute()))):
        sys.exit(f"{driver}: does not answer as NVIDIA's driver; name libcuda.so.1 with --driver")
    headers = fetch_headers(release, scratch / "headers")
    download = ["download", "-q", "--no-deps", "--no-binary", "pycuda", "--dest", str(scratch)]
    subprocess.run([*PIP, *download, "pycuda>=2025.1.2"], check=True)
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        archive.extractall(scratch, filter="data")
    source = next(scratch.glob("*/setup.py")).parent
    # A driver ships libcuda.so.1 alone, and the linker looks for libcuda.so.
    (scratch / "libcuda.so").symlink_to(driver.resolve())
    settings = {
        "CUDA_ROOT": str(scratch),  # so that no toolkit's headers or libraries are found
        "CUDA_INC_DIR": headers,
        "CUDA_ENABLE_CURAND": False,
        "CUDADRV_LIB_DIR": [str(scratch)],
        "CXXFLAGS": ["-O0", "-g0", "-w"],  # only bindings, and three times quicker to build
    }
    lines = (f"{name} = {value!r}\n" for name, value in settings.items())
    (source / "siteconf.py").write_text("".join(lines))
    where = ["--upgrade", "--target", str(target)] if target else []
    subprocess.run([*PIP, "install", "-q", *where, str(source)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, help="the libcuda.so.1 to link against")
    parser.add_argument("--target", type=Path, help="install into this folder")
    given = parser.parse_args()
    driver = given.driver or installed_driver()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            build(driver, given.target, Path(scratch))
        except subprocess.CalledProcessError:
            sys.exit("PyCUDA did not build; it needs g++ and Python's headers (python3-dev)")


if __name__ == "__main__":
    main()
