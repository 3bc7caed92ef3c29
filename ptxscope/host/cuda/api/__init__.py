"""The calls that we answer, a file for each family. Importing this fills `calls.CALLS`."""

from ptxscope.host.cuda.api import (
    allocations,
    blas,
    blas_lt,
    copies,
    devices,
    driver,
    functions,
    graphs,
    launches,
    streams,
)

__all__ = [
    "allocations",
    "blas",
    "blas_lt",
    "copies",
    "devices",
    "driver",
    "functions",
    "graphs",
    "launches",
    "streams",
]
