"""Builds the emulator's core, a plain shared library. The rest is in setup.cfg."""

import os
import platform
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("ptxscope/emulator/core")
COMPILER = shlex.split(os.environ.get("CXX", "g++"))
# Registers are read under many types, and a sum must never be fused with a product unasked.
FLAGS = [
    *("-std=c++2a", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
]
# On x86-64 the plain build is only for processors without AVX2, so it is built for less speed.
VARIANTS = {"_core": ["-O3"]}
if platform.machine() == "x86_64":
    VARIANTS = {"_core": ["-O1"], "_core_avx2": ["-O3", "-mavx2", "-mfma", "-mbmi", "-mbmi2"]}


class BuildCore(build_ext):
    """Compiles the files that changed, side by side, each variant in a folder of its own."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        folder = Path(self.build_temp, ext.name)
        folder.mkdir(parents=True, exist_ok=True)
        flags = [*FLAGS, *ext.extra_compile_args, *shlex.split(os.environ.get("CXXFLAGS", ""))]

        def compiled(source: str) -> Path:
            target = folder / f"{Path(source).stem}.o"
            newest = max(map(os.path.getmtime, [source, *ext.depends]))
            if self.force or not target.exists() or target.stat().st_mtime < newest:
                subprocess.run([*COMPILER, *flags, "-c", source, "-o", target], check=True)
            return target

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compiled, map(str, ext.sources)))
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*COMPILER, *flags, "-shared", *objects, "-o", library], check=True)


setup(
    cmdclass={"build_ext": BuildCore},
    ext_modules=[
        Extension(
            f"ptxscope.emulator.{name}",
            sorted(map(str, CORE.glob("*.cpp"))),
            depends=sorted(map(str, CORE.glob("*.h"))),
            extra_compile_args=flags,
        )
        for name, flags in VARIANTS.items()
    ],
)
