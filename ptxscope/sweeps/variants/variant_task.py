"""One task of a sweep of variants: compile it, count what it does, and estimate its time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.options import Options
from ptxscope.outputs import jobs
from ptxscope.outputs.calls import CallPair
from ptxscope.outputs.engines import emulator
from ptxscope.results import Counters, Forecast
from ptxscope.speed.counters import traffic_of
from ptxscope.speed.demand import Demand
from ptxscope.speed.model import forecast
from ptxscope.speed.sampling import sample
from ptxscope.sweeps import tasks
from ptxscope.sweeps.tasks import Machine
from ptxscope.sweeps.variants import builds
from ptxscope.sweeps.variants.builds import Tunable
from ptxscope.sweeps.variants.listing import Variant, show
from ptxscope.sweeps.variants.records import VariantRecord, path_of
from ptxscope.toolchain import cache

_INPUT_SEED = 0  # --seed picks the variants, and must not outdate those that are stored


@dataclass(frozen=True, eq=False)
class VariantTask:
    tunable: Tunable
    variant: Variant
    recorded_on: str | None
    device: DeviceDescription
    options: Options  # with one architecture
    files: dict[str, bytes]  # that the source and its launch read
    inputs: str
    gpu: None = None  # an estimate needs none

    @property
    def settings(self) -> str:
        return cache.digest(self.variant.recorded_us, self.recorded_on)

    @property
    def label(self) -> str:
        return show(self.variant.parameters)

    def path_in(self, out: Path) -> Path:
        return path_of(out, self.tunable.name, self.device.name, self.variant)

    def perform(self, machine: Machine) -> VariantRecord:
        metrics = counters = estimate = error = None
        try:
            call, metrics = builds.build(self.tunable, self.variant.parameters, self.options)
            if not self.options.static:
                counters, estimate = self._estimated(call)
        except Exception as failure:
            error = tasks.explained(failure, self.tunable.source)
        record = VariantRecord(
            **tasks.stamp(self, machine, error),
            subject=self.tunable.name,
            device=self.device.name,
            arch=self.options.arch[0],
            parameters=self.variant.parameters,
            recorded_us=self.variant.recorded_us,
            recorded_on=self.recorded_on,
            metrics=metrics,
            counters=counters,
            estimate=estimate,
        )
        return tasks.relative_to(self.tunable.source.parent, record, self.options)

    def _estimated(self, call: CallPair) -> tuple[Counters, Forecast]:
        (case,) = jobs.prepare(call.new.kernel, call.new.kernel, [call]).cases
        budget = emulator.budget(self.options.running)
        try:
            sampled = sample(*case.new, _INPUT_SEED, budget)
            return traffic_of(sampled, "file").counters, forecast(Demand(sampled, self.device))
        except PtxscopeError as error:
            raise PtxscopeError(f"no estimate: {error}") from None

    def portable(self, machine: Machine) -> Callable[[], VariantRecord]:
        return partial(self._perform_on_copies, machine)

    def _perform_on_copies(self, machine: Machine) -> VariantRecord:
        """Cache entries are keyed by path, so the same sources are always copied to one place."""
        root = cache.folder() / "sources" / cache.digest(*self.files, *self.files.values())[:16]
        tunable = self.tunable._replace(
            source=tasks.moved(self.tunable.source, root),
            launch_path=tasks.moved(self.tunable.launch_path, root),
        )
        options = tasks.unpack(self.files, root, self.options)
        return replace(self, tunable=tunable, options=options).perform(machine)
