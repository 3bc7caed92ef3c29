"""Helpers that the tests share."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from ptxscope.toolchain import tools

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "corpus"
KERNELS = ROOT / "tests" / "kernels"
WHEELS = tools.wheel_folders()[0].parent
_EDIT = re.compile(r"«(.*?)¦(.*?)»", re.DOTALL)


def cli(*words, status=0, env=None, cwd=None):
    """Runs the real command line in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-m", "ptxscope", *map(str, words)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        cwd=cwd,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cli_json(*words, **how):
    return json.loads(cli(*words, "--format", "json", **how).stdout)


def write_pair(folder, text, launch=None, suffix=".cu"):
    """Writes both sides of a source in which each edit is marked «old¦new»."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = folder / f"old{suffix}", folder / f"new{suffix}"
    for side, path in enumerate(paths, 1):
        path.write_text(_EDIT.sub(lambda match, side=side: match[side], text))
    if launch:
        (folder / "launch.toml").write_text(launch)
    return paths


def pair(name):
    return tuple(next((CORPUS / name).glob(f"{side}.*")) for side in ("correct", "buggy"))


def git(folder, *words):
    settings = ["user.name=test", "user.email=test@example.org", "protocol.file.allow=always"]
    command = ["git", *(word for each in settings for word in ("-c", each)), *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    """Makes the folder a repository, if it is none yet, and commits everything in it."""
    git(folder, "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "all")


def nvcc(*words):
    done = tools.run([tools.find_nvcc().path, *words])
    assert done.returncode == 0, done.stderr
    return done
