"""Runs a recording's cases on the emulator, and says where it differs from that GPU."""

import argparse
import collections
import enum
import tomllib
from typing import NamedTuple

import numpy as np

from ptxscope import parse_ptx
from ptxscope.emulator.checking import check
from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.kernels import PLAIN, lower
from ptxscope.emulator.runs import Launch
from tests.conformance.cases import values
from tests.conformance.cases.kernel import module
from tests.conformance.recording import Recording

# Their bits are not the emulator's aim. It gives the true value, rounded.
SET_ASIDE = ("approximate", "dense", "dense-hash", "video")


class Grade(enum.IntEnum):
    SAME_BITS = 0
    OTHER_NAN = 1
    DIFFERS = 2
    NOT_RUN = 3  # or it is said to fault


class Comparison(NamedTuple):
    grade: Grade
    detail: str = ""

    @property
    def matches(self):
        return self.grade <= Grade.OTHER_NAN


class NotRun(Exception):
    pass


def emulated(case, target, mode=PLAIN, noise_seed=0):
    """The outputs, with every check on."""
    ptx, device, outputs = parse_ptx(module([case], target)), Device(), case.outputs()
    parameters = b""
    for operand, array in zip(case.sources + case.results, case.inputs() + outputs, strict=True):
        placed = device.add(Allocation(operand.letter, array.reshape(-1).view(np.uint8)))
        parameters += placed.address.to_bytes(8, "little")
    kernel, geometry = lower(ptx, ptx.kernels[0], mode), ((case.grid, 1, 1), (case.block, 1, 1))
    launch = Launch(LoadedModule(device, ptx), kernel, *geometry, parameters, noise_seed=noise_seed)
    outcome = check(launch)
    if why := next(iter(outcome.faults), outcome.obstacle):
        raise NotRun(why.message)
    return outputs


def _grades(kind, recorded, ours):
    found = np.where(recorded == ours, Grade.SAME_BITS, Grade.DIFFERS)
    if kind in values.FLOATS:
        are_nan = values.is_nan(kind, recorded) & values.is_nan(kind, ours)
        found[are_nan & (recorded != ours)] = Grade.OTHER_NAN
    return found


def _inputs_behind(case, element, thread):
    rows = zip(case.sources, case.inputs(), strict=True)
    given = case.terms(element) if case.terms else {x.letter: row[thread][:8] for x, row in rows}
    return " ".join(f"{x}={','.join(f'{int(n):x}' for n in row)}" for x, row in given.items())


def compare(recording, case):
    """The worst grade of any element, with the first element that has it."""
    recorded, worst = recording.outputs(case), Comparison(Grade.SAME_BITS)
    try:
        outputs = emulated(case, recording.target)
    except NotRun as error:
        return Comparison(Grade.NOT_RUN, str(error))
    for operand, *pair in zip(case.results, recorded, outputs, strict=True):
        kind = values.parts(operand.kind)[0]
        if kind in values.FLOATS:
            pair = [each.view(f"<u{values.width(kind) // 8}") for each in pair]
        theirs, ours = (each.ravel() for each in pair)
        grades = _grades(kind, theirs, ours)
        at = int(grades.argmax())
        if grades[at] > worst.grade:
            worst = Comparison(
                Grade(grades[at]),
                f"{np.count_nonzero(grades == grades[at])} of {grades.size} elements; "
                f"{operand.letter}[{at}] is {theirs[at]:x} recorded, {ours[at]:x} emulated, "
                f"from {_inputs_behind(case, at, at // pair[0].shape[1])}",
            )
    return worst


def listed(recording):
    """The cause of each known difference, by its case's name, from the file beside it."""
    path = recording.path.with_suffix(".toml")
    differences = tomllib.loads(path.read_text())["difference"] if path.exists() else []
    return {name: each["cause"] for each in differences for name in each["cases"]}


def surprise(case, comparison, causes):
    """In words, if the list of differences is wrong about this case."""
    if comparison.matches == (case.name not in causes):
        return None
    if comparison.matches:
        return f"listed, but it matches | {case.name}"
    return f"not listed | {case.name} | {comparison.detail}"


def _print_table(counts):
    def row(title, found):
        cells = "".join(f"{found[grade]:11}" for grade in Grade)
        share = (found[Grade.SAME_BITS] + found[Grade.OTHER_NAN]) / max(found.total(), 1)
        print(f"{title:14}{found.total():7}{cells}{share:9.1%}")

    titles = "".join(f"{grade.name.lower().replace('_', ' '):>11}" for grade in Grade)
    print(f"{'family':14}{'cases':>7}{titles}{'match':>9}")
    for family, found in counts.items():
        row(family, found)
    held = (found for family, found in counts.items() if family not in SET_ASIDE)
    row("all", sum(counts.values(), collections.Counter()))
    row("not set aside", sum(held, collections.Counter()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Recording)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for `FAMILY NAME`")
    parser.add_argument("--all", action="store_true", help="show the listed differences too")
    parser.add_argument("--ptx", action="store_true", help="only print the cases' PTX")
    options = parser.parse_args()
    recording, counts = options.recording, collections.defaultdict(collections.Counter)
    cases, causes = recording.cases(options.pattern), listed(recording)
    if options.ptx:
        print(module(cases, recording.target))
        return
    print(", ".join(f"{key}: {value}" for key, value in recording.provenance.items()))
    for case in cases:
        comparison = compare(recording, case)
        counts[case.family][comparison.grade] += 1
        if words := surprise(case, comparison, causes):
            print(f"{case.family} | {words}")
        elif options.all and not comparison.matches:
            print(f"{case.family} | listed | {case.name} | {comparison.detail}")
    _print_table(counts)


if __name__ == "__main__":
    main()
