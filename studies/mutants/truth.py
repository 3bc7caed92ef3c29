"""Whether each mutant is wrong, as found by running its source outside ptxscope."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.launch.dtypes import float_info, is_float
from studies.mutants import interpreted, native, trials
from studies.mutants.mutations import Mutant, Original
from studies.mutants.trials import Trial

_NOISE_FACTOR = 4
_MOST_MOVED = 0.02


class Expected(NamedTuple):
    """What the original gives on a trial that it runs cleanly."""

    trial: Trial
    values: list[Array]
    noise: list[Array]


class Truth:
    def __init__(self, originals: Sequence[Original], scratch: Path) -> None:
        self.scratch = scratch
        self.keys = {each: f"o{n}" for n, each in enumerate(originals) if not each.is_triton}
        sources = {key: (each.kernel, each.text) for each, key in self.keys.items()}
        assert native.build(sources, scratch / "originals") == set(sources)
        self.known: dict[Original, list[Expected]] = {}

    def label(self, mutants: Sequence[Mutant]) -> Iterator[dict[str, Any]]:
        program = self.scratch / "mutants"
        cuda = {m.name: (m.original.kernel, m.text) for m in mutants if not m.original.is_triton}
        built = native.build(cuda, program)
        for mutant in mutants:
            expected = self._expected(mutant.original)
            legal = [each.trial for each in expected]
            found = {"truth": "invalid"}
            if mutant.original.is_triton:
                (path := self.scratch / f"{mutant.name}.py").write_text(mutant.text)
                with contextlib.suppress(interpreted.Refused):
                    found = _judge(expected, interpreted.run(path, mutant.original.kernel, legal))
            elif mutant.name in built and _is_past_bounds(mutant.text, legal[0]):
                found = {"truth": "ordinary", "shown_by": "its launch bounds"}
            elif mutant.name in built:
                found = _judge(expected, native.run(program, mutant.name, legal))
            yield {"name": mutant.name, **found}

    def _expected(self, original: Original) -> list[Expected]:
        if original not in self.known:
            tried = trials.of(original, self.scratch)
            if original.is_triton:  # no edit to these only changes how they round
                (path := self.scratch / f"original{len(self.known)}.py").write_text(original.text)
                runs = [interpreted.run(path, original.kernel, tried)]
            else:
                program, key = self.scratch / "originals", self.keys[original]
                runs = [native.run(program, key, tried, way) for way in native.ROUNDINGS]
            self.known[original] = []
            for trial, *results in zip(tried, *runs, strict=True):
                if all(results):
                    noise = [_spread(each) * trial.is_harsh for each in zip(*results, strict=True)]
                    self.known[original].append(Expected(trial, results[0], noise))
                else:
                    assert trial.is_harsh, f"{original.path} fails at {trial.name}"
        return self.known[original]


def _is_past_bounds(source: str, trial: Trial) -> bool:
    """CUDA refuses such a launch, and g++ knows nothing of it."""
    bounds = re.search(r"__launch_bounds__\((\d+)", source)
    return bool(bounds and 0 < int(bounds[1]) < math.prod(trial.block))


def _spread(results: Sequence[Array]) -> Array:
    """How far apart the ways of rounding leave each element."""
    return np.asarray(np.nan_to_num(np.ptp(np.array(results, float), axis=0), nan=np.inf))


def _judge(expected: list[Expected], runs: Iterable[list[Array] | None]) -> dict[str, str]:
    for (trial, values, noise), result in zip(expected, runs, strict=True):
        is_moved = result and not trial.is_harsh and any(map(_has_moved, values, result))
        if result is None or is_moved or not all(map(_agree, values, result, noise)):
            return {
                "truth": "harsh" if trial.is_harsh else "ordinary",
                "shown_by": f"{trial.name}: {'differs' if result else 'crashes'}",
            }
    return {"truth": "harmless"}


def _has_moved(old: Array, new: Array) -> bool:
    """An error under a 16-bit last place still changes many values; float32's rounding does not."""
    if not is_float(old.dtype.name) or old.itemsize > 2:
        return False
    return np.count_nonzero(old.view("u2") != new.view("u2")) > max(_MOST_MOVED * old.size, 2)


def _agree(old: Array, new: Array, noise: Array) -> bool:
    """Tighter than `outputs`, so that what its tolerance lets through counts against it."""
    if old.tobytes() == new.tobytes() or not is_float(old.dtype.name):
        return bool(old.tobytes() == new.tobytes())
    counted = np.isfinite(old) & np.isfinite(noise)
    rtol = max(1e-5, float(float_info(old.dtype.name).eps))
    before, after = old[counted].astype(float), new[counted].astype(float)
    typical = np.median(np.abs(before)) if before.size else 0
    allowed = rtol * (np.abs(before) + typical) + _NOISE_FACTOR * noise[counted]
    return bool((np.abs(after - before) <= allowed + float(float_info(old.dtype.name).tiny)).all())
