"""Builds the emulator's core, a plain shared library. The rest is in setup.cfg."""

import os
import platform
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

CORE = Path("ptxscope/emulator/core")
COMPILER = shlex.split(os.environ.get("CXX", "g++"))
# Registers are read under many types, and a sum must never be fused with a product unasked.
FLAGS = [
    *("-std=c++20", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wno-psabi"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", f"-I{CORE}"),
]
# On x86-64 the plain build is only for processors without AVX2, so it is built for less speed.
VARIANTS = {"_core": ["-O3"]}
if platform.machine() == "x86_64":
    VARIANTS = {"_core": ["-O1"], "_core_avx2": ["-O3", "-mavx2", "-mfma", "-mbmi", "-mbmi2"]}


class BuildCore(build_ext):
    """Builds the variants side by side, each as one unit, which is quicker to build and to run."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extensions(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.build_extension, self.extensions))

    def build_extension(self, ext: Extension) -> None:
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        flags = [*FLAGS, *ext.extra_compile_args, *shlex.split(os.environ.get("CXXFLAGS", ""))]
        unit = "".join(f'#include "{source}"\n' for source in ext.sources)
        command = [*COMPILER, *flags, "-shared", "-x", "c++", "-", "-o", str(library)]
        try:
            subprocess.run(command, input=unit, text=True, check=True)
        except FileNotFoundError:
            raise SystemExit(f"{COMPILER[0]} was not found; install g++ 10 or newer") from None


setup(
    packages=[*find_packages(include=["ptxscope*"]), "ptxscope.corpus", "ptxscope.grammars"],
    cmdclass={"build_ext": BuildCore},
    ext_modules=[
        Extension(
            f"ptxscope.emulator.{name}",
            sorted(map(str, CORE.rglob("*.cpp"))),
            depends=sorted(map(str, CORE.rglob("*.h"))),
            extra_compile_args=flags,
        )
        for name, flags in VARIANTS.items()
    ],
)
