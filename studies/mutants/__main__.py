"""Mutates the corpus's kernels, one edit each, and scores the gates against a native run.

    make build/torch/.done
    build/torch/bin/python -m studies.mutants

Results are stored as they come, so a run that was stopped resumes. Delete review.jsonl to score
another version of ptxscope against the same ground truth.
"""

import argparse
import functools
import json
import multiprocessing
import sys
import tempfile
from collections.abc import Iterable, Sequence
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


def unfinished(path: Path, mutants: Sequence[Mutant]) -> list[list[Mutant]]:
    done = stored(path)
    batches = (mutants[start : start + _BATCH] for start in range(0, len(mutants), _BATCH))
    return [left for batch in batches if (left := [m for m in batch if m.name not in done])]


def store(path: Path, batches: Iterable[Iterable[Row]]) -> None:
    done = stored(path)
    for batch in batches:
        done |= {row["name"]: row for row in batch}
        write_atomically(path, "".join(json.dumps(row) + "\n" for row in done.values()).encode())
        print(f"{path.stem}: {len(done)} done", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, help="try only so many in 32 bits, and so many in 16")
    parser.add_argument("--out", type=Path, default=Path("out/mutants"))
    parser.add_argument("--stage", choices=_STAGES, help="run this one alone")
    parser.add_argument("-j", "--jobs", type=int, help="processes for the review")
    given = parser.parse_args()
    stages = [given.stage] if given.stage else _STAGES
    (sources := given.out / "sources").mkdir(parents=True, exist_ok=True)
    truths, reviews = given.out / "truth.jsonl", given.out / "review.jsonl"
    originals, narrow = mutations.originals(), mutations.narrow_originals()
    mutants = mutations.sample(given.count, originals) + mutations.sample(given.count, narrow)
    if "truth" in stages:
        with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
            truth = Truth(originals + narrow, Path(scratch))
            store(truths, map(truth.label, unfinished(truths, mutants)))
    if "review" in stages:
        with multiprocessing.get_context("spawn").Pool(given.jobs) as pool:
            work = functools.partial(review, folder=sources)
            store(reviews, pool.imap_unordered(work, unfinished(reviews, mutants)))
    if "report" in stages:
        from studies.mutants import report

        is_whole = given.count is None
        print(report.write(mutants, stored(truths), stored(reviews), given.out, is_whole))


if __name__ == "__main__":
    main()
