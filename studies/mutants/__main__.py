"""Mutates the corpus's kernels, one edit each, and scores the gates against a native run.

    make build/torch/.done
    build/torch/bin/python -m studies.mutants

Results are stored as they come, so a run that was stopped resumes. Delete review.jsonl to score
another version of ptxscope against the same ground truth.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptxscope.support.files import write_atomically
from studies.mutants import mutations
from studies.mutants.mutations import Mutant
from studies.mutants.review import review
from studies.mutants.truth import Truth

Row = dict[str, Any]
_BATCH = 60
_STAGES = ("truth", "review", "report")


def stored(path: Path) -> dict[str, Row]:
    """By mutant."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {row["name"]: row for row in map(json.loads, lines)}


def resume(
    path: Path, mutants: Sequence[Mutant], work: Callable[[list[Mutant]], Iterable[Row]]
) -> None:
    done = stored(path)
    for start in range(0, len(mutants), _BATCH):
        if batch := [each for each in mutants[start : start + _BATCH] if each.name not in done]:
            done |= {row["name"]: row for row in work(batch)}
            write_atomically(
                path, "".join(json.dumps(row) + "\n" for row in done.values()).encode()
            )
            spent = sum(os.times()[:4])
            print(f"{path.stem}: {len(done)} of {len(mutants)}, {spent:.0f} s", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=2100, help="how many mutants to try")
    parser.add_argument("--out", type=Path, default=Path("out/mutants"))
    parser.add_argument("--stage", choices=_STAGES, help="run this one alone")
    given = parser.parse_args()
    stages = [given.stage] if given.stage else _STAGES
    (sources := given.out / "sources").mkdir(parents=True, exist_ok=True)
    truths, reviews = given.out / "truth.jsonl", given.out / "review.jsonl"
    mutants = mutations.sample(given.count)
    if "truth" in stages:
        with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
            resume(truths, mutants, Truth(mutations.originals(), Path(scratch)).label)
    if "review" in stages:
        resume(reviews, mutants, lambda batch: review(batch, sources))
    if "report" in stages:
        from studies.mutants import report

        print(report.write(mutants, stored(truths), stored(reviews), given.out))


if __name__ == "__main__":
    main()
