"""Builds the stand-in driver, and the real PyCUDA against it, under build/standin."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, WHEELS

FOLDER = ROOT / "build" / "standin"
DRIVER, PYCUDA = FOLDER / "driver" / "libcuda.so.1", FOLDER / "pycuda"


def build_driver():
    """Every function that driver.c leaves out answers "not supported", so that PyCUDA imports."""
    include = f"-I{WHEELS / 'include'}"
    header = subprocess.check_output(["gcc", "-E", include, WHEELS / "include/cuda.h"], text=True)
    names = {*re.findall(r"CUresult\s+(cu\w+)\s*\(", header), "cuProfilerStart", "cuProfilerStop"}
    stubs = "".join(
        f"__attribute__((weak)) int {name}() {{ return 801; }}\n"
        for name in {*names, "cuProfilerInitialize"}
    )
    DRIVER.parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / "stubs.c").write_text(stubs)
    sources = [Path(__file__).with_name("driver.c"), FOLDER / "stubs.c"]
    flags = ["-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wno-deprecated-declarations"]
    flags.append(f'-DPTXAS="{(WHEELS / "bin/ptxas").resolve()}"')
    subprocess.run(["gcc", *flags, include, *sources, "-o", DRIVER], check=True)


if __name__ == "__main__":
    build_driver()
    if not list(PYCUDA.glob(f"pycuda/_driver.cpython-{sys.version_info[0]}{sys.version_info[1]}*")):
        script = ROOT / "scripts" / "build_pycuda.py"
        subprocess.run([sys.executable, script, "--driver", DRIVER, "--target", PYCUDA], check=True)
