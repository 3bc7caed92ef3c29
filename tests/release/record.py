"""Has a release write what the tests hold later ones to.

git worktree add /tmp/release 462e660    # 0.2.0 is 241b876, and needs its core built
python -m tests.release.record 0.1.0 /tmp/release
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.gpu.standin.build import DRIVER, PYCUDA
from tests.release import commands
from tests.release.commands import HERE


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def store(path, table):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(release, checkout):
    def python(*words, env=None):
        return succeeded(commands.run(release, *words, checkout=checkout, env=env))

    standin = {"LD_LIBRARY_PATH": str(DRIVER.parent), "PYTHONPATH": str(PYCUDA)}
    with tempfile.TemporaryDirectory() as scratch:
        succeeded(commands.script(release, scratch, standin, checkout))
    python("-m", "ptxscope", "check", "--update")
    # The stand-in driver's times are made up. They are there to fill every field of a record.
    shutil.rmtree(commands.project(release) / "results", ignore_errors=True)
    sweep = ["sweep", "pairs", "--out", "results", "--cpu", "--gpu", "0", "--max-time", "1"]
    python("-m", "ptxscope", *sweep, "--device", "laptop.yaml", env=standin)
    store(HERE / release / "surface.json", json.loads(python(HERE / "surface.py")))
    answers = {
        each: commands.answer(release, each, checkout) for each in commands.COMMANDS[release]
    }
    store(HERE / release / "answers.json", answers)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).absolute())
