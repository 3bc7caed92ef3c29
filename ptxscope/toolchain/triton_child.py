"""Compiles a file's Triton kernels with no GPU: `python triton_child.py REQUEST.json REPLY.json`.

It may run under another interpreter, so it imports nothing of ptxscope's. Triton's own JIT is
asked to warm each kernel up for a made-up device, so that every specialisation is the JIT's.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import triton_loading

# The autotuner passes over a configuration that fails in one of these ways.
_PASSED_OVER = ("CompileTimeAssertionFailure", "OutOfResources", "PTXASError")
_WATCH_SECONDS = 0.2


class StandInTensor:
    """What the JIT and heuristics ask of a pointer. Real allocations are aligned, as 0 is."""

    def __init__(self, dtype: str, shape: list[int]) -> None:
        self.dtype = getattr(sys.modules.get("torch"), dtype, f"torch.{dtype}")
        self.shape, self.ndim = tuple(shape), len(shape)

    def data_ptr(self) -> int:
        return 0

    def numel(self) -> int:
        return math.prod(self.shape)

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(math.prod(self.shape[n + 1 :]) for n in range(self.ndim))
        return strides if axis is None else strides[axis]


class StandInDescriptor:
    """A `TensorDescriptor` whose box may name constants that an autotuner has yet to choose."""

    def __init__(self, base: StandInTensor, fields: dict[str, Any]) -> None:
        self.base, self.block_shape = base, fields["block_shape"]
        vars(self).update(fields)

    def bound(self, constants: dict[str, Any]) -> Any:
        kind = importlib.import_module("triton.tools.tensor_descriptor").TensorDescriptor
        for name in {each for each in self.block_shape if isinstance(each, str)} - {*constants}:
            raise ValueError(f"tensor_map: box: `{name}` is in no shape, and is no constexpr")
        made = kind.__new__(kind)  # its own checks need a real tensor
        box = [constants.get(each, each) for each in self.block_shape]
        vars(made).update(vars(self), block_shape=box)
        return made


class StandInDriver:
    def __init__(self, target: Any) -> None:
        self.target = target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return self.target

    def get_benchmarker(self) -> None:
        """The autotuner asks for one when it is made, but nothing is timed here."""


class JitKernel:
    """A @triton.jit function, under its autotuner and heuristics."""

    def __init__(self, name: str, names: dict[str, Any]) -> None:
        from triton.runtime import Autotuner, Heuristics, JITFunction

        def layers(outer: Any) -> list[Any]:
            is_last = isinstance(outer, JITFunction | triton_loading.Absent)
            return [outer] if is_last or not hasattr(outer, "fn") else [outer, *layers(outer.fn)]

        *wrappers, self.function = layers(names.get(name))
        if not isinstance(self.function, JITFunction):
            raise ValueError(f"`{name}` is not a @triton.jit function once the file has run")
        # Tuning may be added apart from the definition, as in `tuned = autotune(...)(kernel)`.
        apart = (
            layers(each) for each in names.values() if isinstance(each, Autotuner | Heuristics)
        )
        wrappers = wrappers or next((each for each in apart if each[-1] is self.function), [])
        self.tuner = next((each for each in wrappers if isinstance(each, Autotuner)), None)
        self.heuristics = [each.values for each in wrappers if isinstance(each, Heuristics)]
        self.annotated = [parameter.annotation_type for parameter in self.function.params]
        self.has_unevaluated = False

    def configurations(self, given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        """What sets each apart, and its values. The launch's own is first, with an empty key."""
        configs = [each.all_kwargs() for each in self._pruned(given)] if self.tuner else [{}]
        required = (each.name for each in self.function.params if not each.has_default)
        if all(name in given for name in required) or not (self.tuner or self.heuristics):
            yield "", {}
        for config in configs if self.tuner or self.heuristics else ():
            values = dict(config)
            for name, rule in (item for each in self.heuristics for item in each.items()):
                try:
                    values[name] = rule(given | values)
                except Exception:
                    if name not in given:
                        raise
                    self.has_unevaluated = True
            yield repr(sorted(config.items())), values

    def _pruned(self, given: dict[str, Any]) -> list[Any]:
        tuner: Any = self.tuner
        tuned = {name for config in tuner.configs for name in config.kwargs}
        tuner.nargs = {name: value for name, value in given.items() if name not in tuned}
        # A rule may look for an argument among the positional ones or among the keywords.
        ways: list[dict[str, Any]] = [tuner.nargs, {}]
        for keywords in ways:
            try:
                return list(tuner.prune_configs(keywords))
            except Exception:
                continue
        self.has_unevaluated = True
        return list(tuner.configs)

    def unrestored(self) -> list[str]:
        """The parameters that keep what an autotuner's trials leave in them."""
        tuner, names = self.tuner, self.function.arg_names
        if not tuner or len(tuner.configs) < 2 or any(each.pre_hook for each in tuner.configs):
            return []
        if not all(e.__module__.startswith("triton.") for e in (tuner.pre_hook, tuner.post_hook)):
            return []  # the user's hooks may restore anything
        # Releases keep these by name or by index.
        lists = ("restore_value", "reset_to_zero", "restore_idx", "reset_idx")
        restored = {each for name in lists for each in getattr(tuner, name, ())}
        return [name for index, name in enumerate(names) if not {index, name} & restored]

    def declare(self, args: list[dict[str, Any]]) -> None:
        """Gives scalars their types, as annotations would. The kernel's own annotations win."""
        for number, parameter in enumerate(self.function.params):
            given = args[number] if number < len(args) else {}
            # The JIT compiles in an integer that is 1, unless it is annotated.
            is_one = repr(given.get("value")) == "1" and not parameter.do_not_specialize
            wanted = self.annotated[number] or ("" if is_one else given.get("type") or "")
            if parameter.annotation_type != wanted:
                parameter.annotation_type = wanted
                # The JIT has built the old types into one of these, as its release goes.
                self.function.binder = None
                getattr(self.function, "device_caches", {}).clear()


def argument(given: dict[str, Any]) -> Any:
    if "descriptor" in given:
        return StandInDescriptor(
            StandInTensor(given["pointer"], given["shape"]), given["descriptor"]
        )
    if "pointer" in given:
        return StandInTensor(given["pointer"], given["shape"])
    if "tl" in given:
        return getattr(importlib.import_module("triton.language"), given["tl"])
    return given["value"]


def describe_descriptor(name: str, kind: str, tensor_map: dict[str, Any] | None) -> dict[str, Any]:
    """`kind` is as in `tensordesc<fp16[64, 64]>`."""
    element, _, box = kind.partition("<")[2].partition("[")
    rank = box.partition("]")[0].count(",") + 1

    def each(part: str, kind: str) -> list[tuple[str, str]]:
        return [(kind, f"{name}_{part}{axis}") for axis in range(rank)]

    sizes = each("shape", "i32") + each("stride", "i64")
    if tensor_map:
        swizzle_bytes = tensor_map["swizzle"] and 16 << tensor_map["swizzle"]
        parts = [("nvTmaDesc", name), *sizes]
        return {"parts": parts, "box": tensor_map["block_size"], "swizzle_bytes": swizzle_bytes}
    known = sys.modules["triton.tools.tensor_descriptor"].TensorDescriptor.__dataclass_fields__
    flags = [("i1", f"{name}_{flag}") for flag in ("padding", "round_f32_to_tf32") if flag in known]
    parts = [(f"*{element}", name), *each("extent", "i64"), *each("step", "i64"), *flags, *sizes]
    return {"parts": parts, "box": [], "swizzle_bytes": 0}


def describe(function: Any, compiled: Any, cubin_path: str) -> dict[str, Any]:
    def position(key: Any) -> Any:  # releases key these by name, by index or by path
        if isinstance(key, str):
            return function.arg_names.index(key)
        return key[0] if isinstance(key, tuple) else key

    constants = {position(key) for key in compiled.src.constants}
    kinds = {position(key): kind for key, kind in compiled.src.signature.items()}
    with open(cubin_path, "wb") as file:
        file.write(compiled.asm["cubin"])
    metadata = compiled.metadata
    tensor_maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
    descriptors = {
        n: describe_descriptor(function.arg_names[n], kind, next(tensor_maps, None))
        for n, kind in sorted(kinds.items())
        if kind.startswith("tensordesc")
    }
    return {
        "ptx": compiled.asm["ptx"],
        "names": function.arg_names,
        "types": [None if n in constants else kinds[n] for n in range(len(function.arg_names))],
        "threads": 32 * metadata.num_warps,
        "shared_bytes": metadata.shared,
        "cluster": getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1)),
        "scratch_bytes": getattr(metadata, "global_scratch_size", 0),
        "descriptors": descriptors,
    }


def causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error and len(found) < 5:
        found.append(error)
        error = error.__cause__
    return found


class Compiler:
    def __init__(self, file: Any, folder: str) -> None:
        self.file, self.folder = file, folder
        self.numbers: dict[Any, int] = {}  # by Triton's hash
        self.variants: list[dict[str, Any]] = []

    def compile(self, name: str, calls: list[dict[str, Any]]) -> dict[str, Any]:
        try:
            kernel = JitKernel(name, self.file.names)
        except Exception as error:
            return {"attempts": [[{"error": self._explained(error)}] for _ in calls]}
        return {
            "attempts": [list(self._attempts(kernel, call)) for call in calls],
            "line": kernel.function.fn.__code__.co_firstlineno,
            "has_unevaluated": kernel.has_unevaluated,
            "unrestored": kernel.unrestored(),
        }

    def _attempts(self, kernel: JitKernel, call: dict[str, Any]) -> Iterator[dict[str, Any]]:
        try:
            given = dict(zip(kernel.function.arg_names, map(argument, call["args"]), strict=False))
            kernel.declare(call["args"])
            configurations = list(kernel.configurations(given))
        except Exception as error:
            yield {"error": self._explained(error)}
            return
        tuned = [name for _, values in configurations for name in values]
        wanted = [each for each in configurations if call["only"] in (None, each[0])]
        for number, (key, values) in enumerate(wanted or configurations):
            keywords = given | call["options"] | values
            shown = {name: keywords.get(name) for name in tuned}
            attempt: dict[str, Any] = {
                "key": key,
                "values": {n: +v for n, v in shown.items() if isinstance(v, int | float)},
            }
            try:
                attempt["variant"] = self._variant(kernel.function, keywords)
            except Exception as error:
                kinds = {type(each).__name__ for each in causes(error)}
                attempt["error"] = self._explained(error)
                attempt["is_passed_over"] = bool(key and kernel.tuner and kinds & {*_PASSED_OVER})
            if "variant" in attempt and not (number or call["first_only"]):
                attempt["general"] = self._general(kernel.function, keywords, attempt["variant"])
            yield attempt
            if call["first_only"] and "variant" in attempt:
                return

    def _general(self, function: Any, keywords: dict[str, Any], special: int) -> int | None:
        """Compiles the variant with no integer specialised to 1.

        Gives None if there is no such integer, or the kernel needs them all to be 1.
        """
        passed = zip(function.params, self.variants[special]["types"], strict=True)
        compiled_in = (each.name for each, kind in passed if not (kind or each.is_constexpr))
        twos = {name: 2 for name in compiled_in if repr(keywords.get(name)) == "1"}
        with contextlib.suppress(Exception):
            return self._variant(function, keywords | twos) if twos else None
        return None

    def _variant(self, function: Any, keywords: dict[str, Any]) -> int:
        bound = {
            n: v.bound(keywords) for n, v in keywords.items() if isinstance(v, StandInDescriptor)
        }
        with contextlib.redirect_stdout(io.StringIO()) as log:
            compiled = function.run(grid=(1,), warmup=True, **keywords | bound)
        if compiled.hash not in self.numbers:
            number = len(self.variants)
            described = describe(function, compiled, f"{self.folder}/{number}.cubin")
            self.variants.append(described | {"ptxas_log": log.getvalue()})
            self.numbers[compiled.hash] = number
        return self.numbers[compiled.hash]

    def _explained(self, error: Exception) -> str:
        lines = [f"{type(each).__name__}: {each}".strip() for each in causes(error)]
        return "\n".join(lines + [f"while loading the file, {f}" for f in self.file.failures[:3]])


def build(request: dict[str, Any], folder: str) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget

    triton.runtime.driver.set_active(StandInDriver(GPUTarget("cuda", request["capability"], 32)))
    # Hashing Triton's own 400 MB takes a second, to key a cache that is thrown away.
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        vars(sys.modules[name])["triton_key"] = lambda: "ptxscope"
    if request["stand_in"]:
        triton_loading.import_from_copy(*request["stand_in"])
    before = set(sys.modules)
    file = triton_loading.File(request["path"])
    file.load(request["capability"], request["lines"])
    modules = [sys.modules[name] for name in set(sys.modules) - before]
    imported = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
    compiler = Compiler(file, folder)
    return {
        "kernels": {name: compiler.compile(name, each) for name, each in request["calls"].items()},
        "version": triton.__version__,
        "variants": compiler.variants,
        "files": [path for path in imported if isinstance(path, str) and path != __file__],
    }


def end_with(parent: int) -> None:
    """A parent that is killed cannot stop us. We lead a process group, which has our ptxas too."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    with contextlib.suppress(ProcessLookupError):  # we were started in another's group
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def main() -> None:
    threading.Thread(target=end_with, args=(os.getppid(),), daemon=True).start()
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    del sys.path[0]  # this folder, whose modules must not shadow the user's
    try:
        reply = build(request, os.path.dirname(sys.argv[2]))
    except Exception as error:
        reply = {"error": "\n".join(f"{type(each).__name__}: {each}" for each in causes(error))}
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        json.dump(reply, file)
    os._exit(0)  # tearing Triton down takes longer than compiling a small kernel


if __name__ == "__main__":
    main()
