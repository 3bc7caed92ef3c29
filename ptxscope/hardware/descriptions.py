"""Device files, in the flat YAML of NVIDIA's SOLAR. Rates are for the whole chip, per cycle."""

import difflib
import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability
from ptxscope.hardware.parameters import TimeModel
from ptxscope.results import DeviceInfo
from ptxscope.support.documents import MAX_BYTES
from ptxscope.support.files import read_text

BUNDLED = Path(__file__).with_name("devices")
ASSUMED_LAUNCH_US = 5.0
# Names that several devices share, and the one that each means.
_SHORT_NAMES = {"a100": "a100-sxm4-80gb"}
_DEFAULTS = ("a100-sxm4-80gb", "h100-sxm5", "rtx-2080-ti", "l40s", "rtx-5060-laptop")
_RATE = "MAC_per_cycle_"
_KNOWN_RATE = re.compile(rf"{_RATE}(?:nv|mx)?(?:fp|bf|tf|int)\d+(?:_acc16)?_(?:sm|tc)")
_REQUIRED = ("freq_GHz", "DRAM_byte_per_cycle")
_OURS = ("SM_count", "compute_capability", "launch_overhead_us")  # not in SOLAR
_NUMBERS = (*_REQUIRED, "DRAM_capacity", "SRAM_capacity", "SRAM_byte_per_cycle", *_OURS)
# For each kind of FLOP, the rates that bound it, the closest first.
_PIPES = {
    "f32": ("fp32_sm",),
    "f64": ("fp64_sm",),
    "f16": ("fp16_sm", "fp16_tc"),
    "bf16": ("bf16_sm", "bf16_tc", "fp16_tc"),
    "tensor_f16": ("fp16_tc",),
    "tensor_f16_sums": ("fp16_acc16_tc", "fp16_tc"),
    "tensor_bf16": ("bf16_tc", "fp16_tc"),
    "tensor_tf32": ("tf32_tc", "fp32_tc"),
    "tensor_f64": ("fp64_tc", "fp64_sm"),
    "tensor_fp8": ("fp8_tc",),
    "tensor_fp8_sums": ("fp8_acc16_tc", "fp8_tc"),
    "tensor_int8": ("int8_tc",),
    "tensor_int4": ("int4_tc",),
    "tensor_int1": ("int1_tc",),
    "tensor_fp4": ("nvfp4_tc", "fp4_tc", "fp8_tc"),
}
# With no rate of their own, these are taken to multiply as many bits in a cycle as int8 does.
_TIMES_INT8 = {"tensor_int4": 2, "tensor_int1": 8}


@dataclass(frozen=True)
class DeviceDescription:
    name: str
    path: Path
    numbers: dict[str, float]
    driver_name: str = ""
    source: str | None = None
    unconfirmed: str | None = None
    time_model: dict[str, float] = field(default_factory=dict)  # those that it sets

    @property
    def gigabytes_per_second(self) -> float:
        return self.numbers["DRAM_byte_per_cycle"] * self.numbers["freq_GHz"]

    @property
    def peaks(self) -> dict[str, float]:
        """TFLOP/s, by the name of the rate."""
        return {
            key.removeprefix(_RATE): value * 2 * self.numbers["freq_GHz"] / 1000
            for key, value in self.numbers.items()
            if key.startswith(_RATE)
        }

    @property
    def arch(self) -> str | None:
        capability = self.numbers.get("compute_capability")
        return f"sm_{round(10 * capability)}" if capability else None

    @property
    def multiprocessors(self) -> int:
        if "SM_count" not in self.numbers:
            raise PtxscopeError(f"{self.path}: SM_count is missing, and is needed here; add it")
        return max(round(self.numbers["SM_count"]), 1)

    def teraflops(self, kind: str) -> float:
        for rate in _PIPES[kind]:
            if rate in self.peaks:
                return self.peaks[rate]
        if kind in _TIMES_INT8:
            return _TIMES_INT8[kind] * self.teraflops("tensor_int8")
        raise PtxscopeError(
            f"{self.path}: {_RATE}{_PIPES[kind][0]} is missing, and is needed here; add it"
        )

    def describes(self, gpu: str) -> bool:
        """Whether this is the GPU that the driver calls so."""
        return _words(gpu) in (_words(self.name), _words(self.driver_name))

    def info(self) -> DeviceInfo:
        return DeviceInfo(
            name=self.name,
            file=self.path.stem if self.path.parent == BUNDLED else str(self.path),
            arch=self.arch,
            gigabytes_per_second=self.gigabytes_per_second,
            teraflops=self.peaks,
            source=self.source,
            unconfirmed=self.unconfirmed,
            warnings=tuple(self.warnings()),
        )

    def warnings(self) -> Iterator[str]:
        stated, count = self.numbers.get(f"{_RATE}fp32_sm"), self.numbers.get("SM_count")
        if stated and count and self.arch:
            expected = count * fp32_lanes(self.arch)
            if not math.isclose(stated, expected, rel_tol=0.1):
                yield (
                    f"{self.path}: {_RATE}fp32_sm is {stated:g}, but {count:g} SMs of "
                    f"{fp32_lanes(self.arch)} lanes give {expected:g}; check it and freq_GHz"
                )


def fp32_lanes(arch: str) -> int:
    return 64 if arch in ("sm_70", "sm_75", "sm_80") else 128


def _words(name: str) -> list[str]:
    return [
        w for w in re.findall("[a-z0-9]+", name.lower()) if w not in ("nvidia", "geforce", "gpu")
    ]


def bundled() -> Iterator[DeviceDescription]:
    """Yields the bundled devices, each read only when reached, as most runs need just one."""
    paths = sorted(BUNDLED.glob("*.yaml"), key=lambda p: (p.stem not in _DEFAULTS, p))
    return map(_load_once, paths)


@functools.cache
def _load_once(path: Path) -> DeviceDescription:
    return load(path)


def bundled_for(gpus: Sequence[str]) -> list[DeviceDescription]:
    return [each for each in bundled() if any(map(each.describes, gpus))] if gpus else []


def chosen(asked: str | None, gpus: Sequence[str]) -> list[DeviceDescription]:
    """The one that was asked for, and those among these GPUs that are known."""
    own = [find(asked)] if asked else []
    return own + [d for d in bundled_for(gpus) if not any(a.describes(d.driver_name) for a in own)]


def nearest(arch: str) -> DeviceDescription:
    """The bundled device that best suits code for this architecture."""

    def distance(device: DeviceDescription) -> int:
        return abs(capability(device.arch or arch) - capability(arch))

    return next((each for each in bundled() if not distance(each)), None) or min(
        bundled(), key=distance
    )


def find(text: str) -> DeviceDescription:
    """A file, or a bundled device by its name or by words that only its name has."""
    if Path(text).suffix.lower() in (".yaml", ".yml") or Path(text).is_file():
        return load(Path(text))
    text = _SHORT_NAMES.get(" ".join(_words(text)), text)
    devices, wanted = list(bundled()), "".join(_words(text))
    exact = [
        each for each in devices if each.describes(text) or "".join(_words(each.name)) == wanted
    ]
    found = exact or [
        each for each in devices if wanted and set(_words(text)) <= set(_words(each.name))
    ]
    if len(found) != 1:
        listed = ", ".join(each.path.stem for each in found or devices)
        raise PtxscopeError(
            f"--device {text}: names no one device; give a file, or one of {listed}"
        )
    return found[0]


def load(path: Path) -> DeviceDescription:
    try:
        # This loader leaves every value as text, so no tag or date can fail to convert.
        document = yaml.load(read_text(path, MAX_BYTES).replace("\u00a0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise PtxscopeError(
            f"{place}: {getattr(error, 'problem', 'not YAML')}; correct it"
        ) from None
    if not isinstance(document, dict):
        raise PtxscopeError(f"{path}: is no device file; write one `key: value` on each line")
    numbers = {}
    for key, value in document.items():
        if key in _NUMBERS or _KNOWN_RATE.fullmatch(key):
            numbers[key] = _positive(path, key, value)
        else:
            _refuse_a_misspelling(path, key)
    if missing := [key for key in _REQUIRED if key not in numbers]:
        raise PtxscopeError(f"{path}: {missing[0]} is missing; add it")
    texts = {
        key: text.encode(errors="replace").decode()
        for key in ("name", "driver_name", "source", "unconfirmed")
        if (text := document.get(key)) and isinstance(text, str)
    }
    model = _time_model(path, document.get("time_model", {}))
    return DeviceDescription(
        path=path, numbers=numbers, time_model=model, **{"name": path.stem, **texts}
    )


def _time_model(path: Path, given: Any) -> dict[str, float]:
    if not isinstance(given, dict):
        raise PtxscopeError(f"{path}: time_model has no keys; indent a `key: value` under it")
    known = [each.name for each in fields(TimeModel)]
    for key in (each for each in given if each not in known):
        (close,) = difflib.get_close_matches(key, known, 1, cutoff=0)
        raise PtxscopeError(f"{path}: time_model has no key `{key}`; did you mean `{close}`?")
    return {key: _positive(path, key, value) for key, value in given.items()}


def _positive(path: Path, key: str, value: Any) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError):
        number = math.nan
    if not 1e-9 < number < 1e18 and not (key == "launch_overhead_us" and number == 0):
        shown = f"`{value[:40]}`" if value and isinstance(value, str) else "no number"
        remedy = "" if key in _REQUIRED else ", or leave the key out"
        raise PtxscopeError(f"{path}: {key} is {shown}; give a positive number{remedy}")
    return number


def _refuse_a_misspelling(path: Path, key: str) -> None:
    """Other tools keep keys of their own in these files, so only a near miss is an error."""
    rates = dict.fromkeys(_RATE + rate for each in _PIPES.values() for rate in each)
    known = {each.lower(): each for each in (*_NUMBERS, *rates)}
    if close := difflib.get_close_matches(key.lower(), known, 1, cutoff=0.88):
        raise PtxscopeError(f"{path}: unknown key `{key}`; did you mean `{known[close[0]]}`?")
