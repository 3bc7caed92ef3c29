"""The C structures that calls take, as driver_types.h lays them out in every CUDA 13."""

from ctypes import Structure, c_int, c_uint, c_uint64

from ptxscope.launch.spec import Triple


def _words(*names: str) -> list[tuple[str, type]]:
    return [(name, c_uint64) for name in names]


class Dim3(Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))

    @property
    def triple(self) -> Triple:
        return self.x, self.y, self.z


class Extent(Structure):
    """`cudaExtent`, and `cudaPos`. The first is in bytes."""

    _fields_ = _words("x", "y", "z")


class PitchedPointer(Structure):
    _fields_ = _words("address", "pitch", "width", "height")


class Copy3D(Structure):
    _fields_ = (
        ("source_array", c_uint64),
        ("source_position", Extent),
        ("source", PitchedPointer),
        ("target_array", c_uint64),
        ("target_position", Extent),
        ("target", PitchedPointer),
        ("extent", Extent),
        ("direction", c_int),
    )


class PointerAttributes(Structure):
    _fields_ = (("type", c_int), ("device", c_int), *_words("device_pointer", "host_pointer"))


class LaunchConfiguration(Structure):
    _fields_ = (
        ("grid", Dim3),
        ("block", Dim3),
        *_words("shared_bytes", "stream", "attributes"),
        ("attribute_count", c_uint),
    )


class LaunchAttribute(Structure):
    """A `cudaLaunchAttribute`.

    Its value is a union of 64 bytes, of which we read one or three ints.
    """

    _fields_ = (("id", c_int), ("padding", c_int), ("value", Dim3), ("rest", c_int * 13))


class KernelNode(Structure):
    _fields_ = (
        ("function", c_uint64),
        ("grid", Dim3),
        ("block", Dim3),
        ("shared_bytes", c_uint),
        *_words("arguments", "extra"),
    )


class MemsetNode(Structure):
    _fields_ = (
        *_words("target", "pitch"),
        ("value", c_uint),
        ("element_bytes", c_uint),
        *_words("width", "height"),
    )
