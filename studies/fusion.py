"""A model, not a measurement: when fusing two kernels pays, on an invented device.

Two kernels do 4N FLOPs and move 24N bytes. Fused they do 6N and move 16N, unless register pressure
leaves the fused kernel a quarter of the bandwidth. `python -m studies.fusion [FOLDER]`.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.report import figures, plots
from ptxscope.results import Bound
from ptxscope.speed.roofline import bound

LABEL = "MODEL on an invented device: 20 TFLOP/s, 1 TB/s, 5 µs a launch."


def _device(gigabytes_per_second: float) -> DeviceDescription:
    rates = {"freq_GHz": 1, "MAC_per_cycle_fp32_sm": 10_000, "launch_overhead_us": 5}
    return DeviceDescription(
        "invented", Path(), {**rates, "DRAM_byte_per_cycle": gigabytes_per_second}
    )


def cases(n: float) -> dict[str, Bound]:
    return {
        "separate": bound(_device(1000), {"f32": 4 * n}, 24 * n, launches=2),
        "fused": bound(_device(1000), {"f32": 6 * n}, 16 * n),
        "fused, register-limited": bound(_device(250), {"f32": 6 * n}, 16 * n),
    }


def crossover() -> float:
    """The N from which the register-limited fusion loses."""
    return brentq(
        lambda n: (c := cases(n))["fused, register-limited"].bound_us - c["separate"].bound_us,
        1,
        1e9,
    )


def main(out: Path) -> None:
    roof = plots.roofline(
        list(cases(1e6).items()), "Fusion on the roofline, at N = 10⁶", LABEL + "\n"
    )
    assert roof is not None
    figures.save(roof, out, "fusion-roofline")
    figure = figures.new_figure(7, 4.2, "Separate against fused", LABEL)
    axes, sizes = figure.subplots(), np.geomspace(1e3, 1e7, 200)
    for name, at_a_million in cases(1e6).items():
        axes.plot(sizes, [cases(n)[name].bound_us for n in sizes], label=name)
        print(f"{name}: at least {at_a_million.bound_us:.0f} µs at N = 1,000,000")
    axes.axvline(
        crossover(), color="#999999", linestyle=":", label=f"crossover, N = {crossover():,.0f}"
    )
    axes.set(xlabel="N", ylabel="least time, µs")
    plots.log_scales(axes)
    axes.legend(frameon=False)
    figures.save(figure, out, "fusion-times")
    print(
        f"Register-limited fusion loses from N = {crossover():,.0f}. {LABEL} Figures are in {out}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "out/fusion"))
