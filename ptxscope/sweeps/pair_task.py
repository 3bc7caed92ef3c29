"""One task of a corpus sweep: a pair, on one architecture and GPU."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ptxscope.gate import diff as gated
from ptxscope.options import Options
from ptxscope.support import scratch
from ptxscope.support.files import read_bytes
from ptxscope.sweeps import tasks
from ptxscope.sweeps.corpus import SIDES, About, Pair
from ptxscope.sweeps.records import Record, path_of
from ptxscope.sweeps.tasks import Machine


class PairTask(NamedTuple):
    pair: Pair
    arch: str
    gpu: str | None
    options: Options
    inputs: str
    settings: str

    @property
    def label(self) -> str:
        return f"{self.pair.name} ({self.arch})"

    def path_in(self, out: Path) -> Path:
        return path_of(out, self.pair.name, self.arch, self.gpu)

    def perform(self, machine: Machine) -> Record:
        about, result, error = About(), None, None
        survey = machine.survey._replace(gpus=[machine.gpus[self.gpu]] if self.gpu else [])
        if not survey.gpus and not survey.problem:
            survey = survey._replace(problem=f"no GPU in this sweep is {self.arch}")
        try:
            about = self.pair.about()
            flags = (*self.options.compiling.flags, *about.flags)
            options = self.options.replace(
                arch=[self.arch], flags=flags, jobs=1, time_identical=True
            )
            options = options.replace(run=about.run) if about.run else options
            old, new = map(self.pair.side, SIDES)
            result = gated.diff_on(survey, old, new, options)
            error = next(iter(result.errors), None)
        except Exception as failure:
            error = tasks.explained(failure, self.pair.folder)
        record = Record(
            **tasks.stamp(self, machine, error),
            pair=self.pair.name,
            arch=self.arch,
            gpu=self.gpu,
            label=about.label,
            labelled_by=about.labelled_by,
            change=about.change,
            paper=about.paper,
            result=result,
        )
        return tasks.relative_to(self.pair.folder.absolute().parent, record, self.options)

    def portable(self, machine: Machine) -> Callable[[], Record]:
        files = self.pair.files(self.options)
        if self.options.device:
            files[self.options.device] = read_bytes(Path(self.options.device))
        return partial(self._perform_on_copies, files, machine)

    def _perform_on_copies(self, files: dict[str, bytes], machine: Machine) -> Record:
        with scratch.folder() as temporary:
            # Cache entries are keyed by path, and this one never comes again.
            options = tasks.unpack(files, temporary, self.options).replace(cache=False)
            pair = self.pair._replace(folder=tasks.moved(self.pair.folder, temporary))
            return self._replace(pair=pair, options=options).perform(machine)
