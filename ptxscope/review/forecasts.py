"""One side's time by the model."""

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.results import Forecast
from ptxscope.speed import model
from ptxscope.speed.demand import Demand
from ptxscope.speed.sampling import Sample


def forecast_of(sample: Sample | str, device: DeviceDescription) -> Forecast | str:
    """A string, given or returned, says why there is none."""
    if isinstance(sample, str):
        return sample
    if not sample.has_line_table:
        return "its machine code has no line table; build it with -lineinfo"
    try:
        return model.forecast(Demand(sample, device))
    except PtxscopeError as error:
        return str(error)
