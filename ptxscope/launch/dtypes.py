"""The element types that a launch file can name."""

import functools
from typing import TYPE_CHECKING, Any

from ptxscope.support.words import suggestion

if TYPE_CHECKING:
    import numpy as np

# The default relative tolerances: wide enough for a reordered sum, and 0 for the exact types.
RTOLS = {
    "float16": 2e-3,
    "float32": 5e-5,
    "float64": 1e-11,
    "bfloat16": 1.6e-2,
    "float8_e4m3fn": 0.125,
    "float8_e5m2": 0.25,
    "bool": 0,
    **{f"{sign}int{bits}": 0 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_C_NAMES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32"}


def dtype_name(text: str | None) -> str:
    """Raises ValueError with a message for the user."""
    if text is None:
        raise ValueError('has no `dtype`; add one, such as dtype = "float32"')
    name = text.strip().lower()
    if (name := _C_NAMES.get(name, name)) not in RTOLS:
        raise ValueError(f"unknown dtype {text!r}; {suggestion(text, RTOLS)}")
    return name


def is_float(name: str) -> bool:
    return "float" in name


@functools.cache
def numpy_type(name: str) -> "np.dtype[Any]":
    """Imports late: a static diff needs no NumPy, and ml_dtypes can take a second to load."""
    import numpy as np

    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


@functools.cache
def float_info(name: str) -> Any:
    """Like `numpy.finfo`, for bfloat16 and float8 too."""
    import numpy as np

    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return ml_dtypes.finfo(numpy_type(name))
    return np.finfo(name)


def integer_range(name: str) -> tuple[int, int]:
    """A type's least and greatest integer. A float type takes those of int64."""
    if name == "bool":
        return 0, 1
    bits = 64 if is_float(name) else int(name.rpartition("t")[2])
    return (0, 2**bits - 1) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
