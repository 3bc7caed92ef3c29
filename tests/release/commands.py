"""Commands as users' scripts give them, and the parts of their answers that a script can rely on."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from ptxscope.toolchain import tools

HERE = Path(__file__).parent
_FILTER = "pairs/filter/correct.cu pairs/filter/buggy.cu"
_BLEND = "pairs/blend/correct.cu pairs/blend/buggy.cu --search 5"
# Each release's folder holds the project that these run in. 0.2.0 lists only what it added.
COMMANDS = {
    "0.1.0": (
        f"diff {_FILTER} --device laptop.yaml --fail-on outputs --format json",
        f"diff {_FILTER} --kernel gather --fail-on outputs,regression,change --format json",
        f"diff {_FILTER} --static --fail-on lost-readonly --show ptx --all --format json",
        f"diff {_FILTER} --fail-on slower --kernel gather --format markdown",
        f"diff {_FILTER} --fail-on nonsense",
        "diff pairs/scale/correct.py pairs/scale/buggy.py --fail-on outputs --format json",
        "diff missing.cu kernels.ptx",
        "inspect kernels.ptx --block 32,4 --fail-on spills --format json",
        "init pairs/filter/correct.cu --kernel gather",
        "roofline pairs/filter/correct.cu --device laptop.yaml --format json",
        "devices laptop.yaml --format json",
        "report results --device laptop.yaml --format json",
        "report results --format suite",
        "doctor --format json",
    ),
    "0.2.0": (
        f"diff {_BLEND} --profiles profile.csv,profile.csv --fail-on uncoalesced --format json",
        "inspect pairs/blend/buggy.cu --search 5 --fail-on outputs --format json",
        "run --format json -- program.cu",
        "report tuned --format json",
    ),
}
# A script branches on these. Other values are prose, or move with the compiler or the machine.
_DECISIVE = ("schema", "basis", "verdict", "launch", "rule", "state", "limit", "buffer", "key")
_DECISIVE += ("right", "how")


def project(release):
    return HERE / release / "project"


def run(release, *words, checkout=None, env=None):
    """Runs Python in a release's project, with today's ptxscope or that of `checkout`."""
    paths = [str(checkout or HERE.parents[1]), (env or {}).get("PYTHONPATH", "")]
    env = os.environ | (env or {}) | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, *map(str, words)]
    how = {"capture_output": True, "encoding": "utf-8"}
    return subprocess.run(command, cwd=project(release), env=env, **how)


def script(release, scratch, standin, checkout=None):
    nvcc = tools.find_nvcc().path
    return run(release, "script.py", scratch, nvcc, checkout=checkout, env=standin)


def answer(release, command, checkout=None):
    """Its exit status, the path to each field of its JSON, and the decisive values."""
    words = shlex.split(command)
    done = run(
        release, "-m", "ptxscope", *words, checkout=checkout, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert "Traceback" not in done.stderr, done.stderr
    fields = _fields(json.loads(done.stdout), "") if {"json", "suite"} & set(words) else ()
    return [f"status {done.returncode}", *sorted(set(fields))]


def _fields(value, path):
    name = path.rpartition(".")[2]
    if isinstance(value, dict) and name not in ("ptx_mix", "flops"):
        return [each for key, own in value.items() for each in _fields(own, f"{path}.{key}")]
    if isinstance(value, list) and value:
        return [path, *(each for own in value for each in _fields(own, path))]
    return [path, f"{path} = {value}"] if name in _DECISIVE and value else [path]
