"""What the reference itself says of its integer inputs: their ranges, and their special values."""

from typing import Any

import torch

from .tensors import Named, Operations, named

_COPIES = ("clone", "_to_copy", "cat", "constant_pad_nd", "index", "roll")
# By how much the values that a comparison tells apart differ from its constant.
_COMPARISONS = {"eq": 0, "ne": 0, "lt": -1, "ge": -1, "gt": 1, "le": 1}


def _arguments(operation: Any, args: Any, kwargs: Any) -> Named:
    return (
        dict(zip((each.name for each in operation._schema.arguments), args, strict=False)) | kwargs
    )


class Draws:
    """The results of `randint`. Any values in its range are as good as those that it drew."""

    def __init__(self) -> None:
        self._drawn: list[tuple[Any, int, int]] = []

    def watching(self) -> Operations:
        def call(operation: Any, args: Any, kwargs: Any) -> Any:
            result, given = operation(*args, **kwargs), _arguments(operation, args, kwargs)
            if operation.overloadpacket.__name__.startswith("randint"):
                values = result.to("cpu", copy=True).flatten()
                self._drawn.append((values, given.get("low", 0), int(given["high"]) - 1))
            return result

        return Operations(call)

    def ranges(self, inputs: Any) -> dict[str, tuple[int, int]]:
        return {
            name: (low, high)
            for name, each in named(inputs, "input").items()
            for values, low, high in self._drawn
            if values.numel() == each.numel()
            and torch.equal(values, each.flatten().to(values.dtype))
        }


class Uses:
    """The values that a model sets apart in each input, as by `padding_idx` or `ids != 0`."""

    def __init__(self, inputs: Any) -> None:
        self.values: dict[str, list[int]] = {}
        # Each tensor is kept, so that no other takes its address.
        self._origins = {
            _storage(each): (name, each)
            for name, each in named(inputs, "input").items()
            if not each.is_floating_point()
        }

    def watching(self) -> Operations:
        return Operations(self._call)

    def _call(self, operation: Any, args: Any, kwargs: Any) -> Any:
        result, name = operation(*args, **kwargs), operation.overloadpacket.__name__
        given = _arguments(operation, args, kwargs)
        subject = (
            given.get("target", given.get("indices", args[:1])) if name != "index" else args[0]
        )
        origins = (self._origins.get(_storage(each)) for each in named(subject, "").values())
        if origin := next(filter(None, origins), None):
            if name in _COPIES:
                self._origins[_storage(result)] = origin[0], result
            padding = given.get("padding_idx", -1)  # which stands for none
            found = [given.get("ignore_index"), None if padding == -1 else padding]
            if name in _COMPARISONS and isinstance(other := given["other"], int):
                found += other, other + _COMPARISONS[name]
            own = self.values.setdefault(origin[0], [])
            own += (each for each in dict.fromkeys(found) if each is not None and each not in own)
        return result


def _storage(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)
