"""The command that `verify` runs: one process for the reference, and one for the candidate.

It is a script for the user's Python, which need not have ptxscope. The candidate's process never
holds the reference's results, and does not judge its own. A message is a line of JSON, and then
the bytes of its `parts`.
"""

import ast
import contextlib
import ctypes
import gc
import io
import json
import os
import random
import re
import socket
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

gc.disable()  # collecting takes a fifth of PyTorch's import, and finds nothing

import torch  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map_only  # noqa: E402

_LIBC = ctypes.CDLL(None)
_DEVICE = "cuda"
_JITTER = 16  # units in the last place: what rounding adds up to in a few hundred steps
_BYTES_FOR_A_BYTE = 16  # of input: both sides' copies, in double precision too, and the results
# A build that lacks a tool, a header, or a part of PyTorch's own CUDA libraries.
_LACKS = re.compile(
    r"Ninja is required|fatal error: \S+: No such file"
    r"|error: (identifier )?.(cublas|CUBLAS_)\w+. (is undefined|was not declared)"
    r"|undefined symbol: _ZNK?(2at|3c10)(4cuda|6native)"
)
Named = dict[str, Any]


class Missing(Exception):
    """A name that the convention asks for."""


def load(path: str, constants: dict[str, str], *needed: str) -> Any:
    """Runs a file, setting each constant after every assignment, so that derived values follow."""
    with open(path, "rb") as stream:
        tree = ast.parse(stream.read(), path)
    for at, statement in reversed(list(enumerate(tree.body, 1))):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            nodes = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
            for name in {each.id for each in nodes if isinstance(each.ctx, ast.Store)}:
                if name in constants:
                    tree.body[at:at] = ast.parse(f"{name} = {constants[name]}").body
    name = os.path.splitext(os.path.basename(path))[0]
    module = sys.modules[f"verified_{name}"] = types.ModuleType(f"verified_{name}")
    module.__file__ = path
    exec(compile(tree, path, "exec"), vars(module))
    for each in needed:
        if not hasattr(module, each):
            raise Missing(each)
    return module


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def tensors_in(value: Any, name: str) -> Named:
    """Copies a value's tensors and numbers to the host. It does not synchronise first."""
    found = {}
    for path, leaf in tree_flatten_with_path(value)[0]:
        if isinstance(leaf, bool | int | float | complex):
            leaf = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
        if isinstance(leaf, torch.Tensor):
            keys = (
                getattr(key, "idx", getattr(key, "key", getattr(key, "name", ""))) for key in path
            )
            copy = leaf.detach().to("cpu", copy=True).to_dense().resolve_conj().resolve_neg()
            copy = torch.view_as_real(copy) if copy.is_complex() else copy
            found[".".join([name, *map(str, keys)])] = copy.contiguous()
    return found


def memory(tensor: Any) -> memoryview:
    if not tensor.numel():
        return memoryview(b"")
    held: Any = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    held.owner = tensor
    return memoryview(held).cast("B")


def is_same(a: Any, b: Any) -> bool:
    """Bit for bit, of two tensors on the host. `torch.equal` is slow on bytes."""
    a, b = a.contiguous(), b.contiguous()
    places = (ctypes.c_void_p(each.data_ptr()) for each in (a, b))
    is_alike = (a.dtype, a.shape) == (b.dtype, b.shape)
    return is_alike and not _LIBC.memcmp(*places, ctypes.c_size_t(a.nbytes))


def pickled(value: Any) -> memoryview:
    torch.save(value, stream := io.BytesIO())
    return stream.getbuffer()


def unpickled(data: bytearray) -> Any:
    return torch.load(io.BytesIO(data), weights_only=False)


def on_device(values: Any) -> Any:
    """A tensor that is given twice stays one."""
    copies: dict[int, Any] = {}
    return tree_map_only(
        torch.Tensor, lambda x: copies.setdefault(id(x), x.to(_DEVICE, copy=True)), values
    )


def widened(tensor: Any) -> Any:
    return tensor.double() if tensor.is_floating_point() else tensor


def jittered(tensor: Any) -> Any:
    """Round numbers stay, since ties and thresholds are meant exactly."""
    if tensor.dtype not in (torch.float32, torch.float64):
        return tensor
    moved = tensor * (
        1 + (2 * torch.rand_like(tensor) - 1) * _JITTER * torch.finfo(tensor.dtype).eps
    )
    return torch.where(tensor == tensor.half(), tensor, moved)


class Operations(TorchDispatchMode):  # type: ignore[misc]
    """Shows each of PyTorch's operations to a function, which may make the call in its own way."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self._call = call

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import the compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(operation, args, kwargs or {})


def in_double(operation: Any, args: Any, kwargs: Any) -> Any:
    """A float32 that the reference asks for would lose digits, and not mix with the doubles."""
    if kwargs.get("dtype") == torch.float32:
        kwargs = kwargs | {"dtype": torch.float64}
    return operation(*args, **kwargs)


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with Operations(in_double):
            yield
    finally:
        torch.set_default_dtype(usual)


class Side:
    """One process's module. Each public method is a request, and returns tensors by name."""

    def __init__(self, path: str) -> None:
        sys.path[0] = os.path.dirname(path)
        self._path = path
        self.reply: dict[str, Any] = {}
        self._models: dict[bool, Any] = {}  # by whether it is in double precision
        self._weights: Named = {}  # in place of those that a module starts with

    def _prepare(self, kind: Any, arguments: bytearray, seed: int) -> None:
        self._kind, self._arguments, self._seed = kind, arguments, seed
        self._model()

    def _model(self, is_wide: bool = False) -> Any:
        if is_wide not in self._models:
            arguments = on_device(unpickled(self._arguments))
            seed_all(self._seed)
            model = self._kind(*arguments).to(_DEVICE)
            for name, own in weights_of(model).items():
                if name in self._weights:
                    own.copy_(self._weights[name].view(own.shape))
            if is_wide:
                for each in model.modules():  # `double` passes over plain attributes
                    own = {k: v for k, v in vars(each).items() if isinstance(v, torch.Tensor)}
                    vars(each).update({name: widened(value) for name, value in own.items()})
            self._models[is_wide] = model.double() if is_wide else model
        return self._models[is_wide]

    def take(self, drawn: bytearray, *contents: bytearray, replaced: list[str]) -> None:
        self._inputs = unpickled(drawn)
        tensors = [each for each in tree_leaves(self._inputs) if isinstance(each, torch.Tensor)]
        targets = dict(zip(inputs_in(self._inputs), tensors, strict=True))
        for name, data in zip(replaced, contents, strict=True):
            target = targets[name]
            target.copy_(torch.frombuffer(data, dtype=target.dtype).view(target.shape))

    def _forward(self, model: Any, inputs: Any, seed: int, mode: Any) -> Named:
        """The results, and the inputs that it altered."""
        before, inputs = inputs_in(inputs), on_device(inputs)
        seed_all(seed)
        torch.cuda.synchronize()
        with mode:
            returned = model(*inputs)
        results = tensors_in(returned, "output")
        return results | {n: x for n, x in inputs_in(inputs).items() if not is_same(x, before[n])}


def weights_of(model: Any) -> Named:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def hides_mistakes(weight: Any) -> bool:
    """A kernel may leave out a weight of 1 or 0, or take the wrong one of many equal elements."""
    if not (weight.is_floating_point() and weight.numel() and weight.min() == weight.max()):
        return False
    return weight.numel() > 1 or weight.item() in (0, 1)


def inputs_in(inputs: Any) -> Named:
    return tensors_in(tree_map_only((bool, int, float, complex), lambda _: None, inputs), "input")


class Reference(Side):
    def _load(self, constants: dict[str, str]) -> Any:
        return load(self._path, constants, "Model", "get_inputs", "get_init_inputs")

    def build(self, constants: dict[str, str], seed: int) -> Named:
        module = self._load(constants)
        seed_all(seed)
        arguments = bytearray(pickled(list(module.get_init_inputs())))
        self._prepare(module.Model, arguments, seed)
        self.reply["parameters"] = sum(each.numel() for each in self._model().parameters())
        return {"pickle": torch.frombuffer(arguments, dtype=torch.uint8)}

    def draw(self, constants: dict[str, str], seed: int, most_bytes: int) -> Named | None:
        module = self._load(constants)
        seed_all(seed)
        inputs = tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), list(module.get_inputs()))
        tensors = (each for each in tree_leaves(inputs) if isinstance(each, torch.Tensor))
        if sum(each.nbytes for each in tensors) * _BYTES_FOR_A_BYTE > most_bytes:
            return None
        return {"pickle": torch.frombuffer(pickled(inputs), dtype=torch.uint8)} | inputs_in(inputs)

    def move_weights(self, seed: int) -> Named:
        self._models.clear()
        weights = {name: each.detach().cpu() for name, each in self._model().named_parameters()}
        old = {name: each for name, each in weights.items() if hides_mistakes(each)}
        seed_all(seed)
        for name, each in old.items():
            self._weights[name] = each + (torch.rand_like(each) - 0.5) * (each.abs().max() or 1)
        self._models.clear()
        self.reply["weights"] = list(old)
        return {"pickle": torch.frombuffer(pickled((old, self._weights)), dtype=torch.uint8)}

    def run(self, seed: int, is_fresh: bool, is_wide: bool, is_jittered: bool) -> Named:
        if is_fresh:
            self._models.clear()
        seed_all(seed)
        inputs = (
            tree_map_only(torch.Tensor, jittered, self._inputs) if is_jittered else self._inputs
        )
        inputs = tree_map_only(torch.Tensor, widened, inputs) if is_wide else inputs
        mode = double_precision() if is_wide else contextlib.nullcontext()
        return self._forward(self._model(is_wide), inputs, seed, mode)


class Candidate(Side):
    def build(self, arguments: bytearray, constants: dict[str, str], seed: int) -> None:
        self._prepare(load(self._path, constants, "ModelNew").ModelNew, arguments, seed)

    def move_weights(self, moved: bytearray) -> None:
        """Finds each by its name, or else as the next parameter with its values."""
        old, new = unpickled(moved)
        self._models.clear()
        own = {n: each.detach().cpu().flatten() for n, each in weights_of(self._model()).items()}
        others = [name for name, _ in self._model().named_parameters() if name not in old]
        self.reply["weights"] = []
        for name, values in old.items():
            alike = (n for n in (name, *others) if n in own and is_same(own[n], values.flatten()))
            if found := next(alike, None):
                self._weights[found] = new[name]
                del own[found]
            if found != name:
                self.reply["weights"].append(name)
        self._models.clear()

    def run(self, seed: int, is_fresh: bool) -> Named:
        if is_fresh:
            self._models.clear()
        self._last = self._forward(self._model(), self._inputs, seed, contextlib.nullcontext())
        return self._last

    def rerun(self, seed: int, is_fresh: bool) -> None:
        """Says what PyTorch's operations were, and whether they gave each of the last results."""
        if is_fresh:
            self._models.clear()
        wanted = [value for name, value in self._last.items() if name.startswith("output")]
        names: list[str] = []
        self.reply["operations"] = names

        def cross_off(value: Any) -> None:
            sizes = [each.numel() for each in wanted]
            for tensor in tree_leaves(value):
                if isinstance(tensor, torch.Tensor) and tensor.numel() in sizes:
                    for made in tensors_in(tensor, "").values():
                        flat = made.reshape(-1)
                        wanted[:] = [x for x in wanted if not is_same(x.reshape(-1), flat)]

        def watched(operation: Any, args: Any, kwargs: Any) -> Any:
            result, name = operation(*args, **kwargs), operation.overloadpacket.__name__
            if operation.namespace == "aten" and not (operation.is_view or "empty" in name):
                names.append(name)
                cross_off(result)
            return result

        # With no kernel to fill them, its buffers may hold what makes it raise.
        with contextlib.suppress(Exception):
            cross_off(self._forward(self._model(), self._inputs, seed, Operations(watched)))
        self.reply["has_results"] = not wanted


def described(error: BaseException, path: str) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [each.lineno for each in frames if each.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        lines.append(error.lineno)
    kinds = {Missing: "missing", ModuleNotFoundError: "environment", MemoryError: "environment"}
    return {
        "kind": "environment" if _LACKS.search(str(error)) else kinds.get(type(error), "raised"),
        "name": type(error).__name__,
        "text": str(error),
        "line": lines[-1] if lines else None,
    }


def serve(side: Side, address: str, path: str) -> None:
    gone = contextlib.suppress(ConnectionError, FileNotFoundError)  # ptxscope needs no more
    with gone, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        stream = connection.makefile("rb")
        while line := stream.readline():
            request = json.loads(line)
            parts = [bytearray(size) for size in request.pop("parts")]
            for each in parts:
                stream.readinto(each)
            side.reply = {}
            tensors: Named = {}
            try:
                with torch.no_grad():
                    tensors = getattr(side, request.pop("request"))(*parts, **request) or {}
            except (Exception, SystemExit) as error:
                side.reply["error"] = described(error, path)
            side.reply["parts"] = [
                (name, str(each.dtype).removeprefix("torch."), each.shape, each.nbytes)
                for name, each in tensors.items()
            ]
            sys.stdout.flush()
            connection.sendall(json.dumps(side.reply).encode() + b"\n")
            for each in tensors.values():
                connection.sendall(memory(each))


def main(folder: str, reference: str, candidate: str) -> None:
    sys.dont_write_bytecode = True
    gc.freeze()
    gc.enable()
    if os.fork():  # which spares importing PyTorch twice
        serve(Candidate(candidate), os.path.join(folder, "candidate"), candidate)
        os.wait()
    else:
        serve(Reference(reference), os.path.join(folder, "reference"), reference)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
