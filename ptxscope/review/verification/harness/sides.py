"""The reference and the candidate, and what ptxscope may ask of each."""

import ast
import contextlib
import os
import sys
import types
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import gradients, integers
from .tensors import (
    DEVICE,
    Named,
    Operations,
    double_precision,
    inputs_in,
    is_same,
    jittered,
    named,
    nudged,
    on_device,
    pickled,
    seed_all,
    tensors_in,
    unpickled,
    widened,
)

_BYTES_FOR_A_BYTE = 16  # of input: both sides' copies, in double precision too, and the results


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


class Side:
    """One process's module. Each public method is a request, and returns tensors by name."""

    def __init__(self, path: str) -> None:
        sys.path[0] = os.path.dirname(path)
        self._path = path
        self.reply: dict[str, Any] = {}
        self._models: dict[bool, Any] = {}  # by whether it is in double precision
        self._weights: Named = {}  # in place of those that a module starts with
        self._trained: dict[str, str] = {}  # its own name for each of the reference's parameters

    def _prepare(self, kind: Any, arguments: bytearray, seed: int) -> None:
        self._kind, self._arguments, self._seed = kind, arguments, seed
        self._model()

    def _model(self, is_wide: bool = False) -> Any:
        if is_wide not in self._models:
            arguments = on_device(unpickled(self._arguments))
            seed_all(self._seed)
            model = self._kind(*arguments).to(DEVICE)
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
        targets = named(self._inputs, "input")
        self._marked = [name for name, each in targets.items() if each.requires_grad]
        for name, data in zip(replaced, contents, strict=True):
            target = targets[name]
            target.copy_(torch.frombuffer(data, dtype=target.dtype).view(target.shape))

    def _forward(self, model: Any, inputs: Any, seed: int, mode: Any, upstream: str = "") -> Named:
        """The results, and the inputs that it altered; or with `upstream`, and their gradients."""
        if upstream:
            own = weights_of(model)
            weights = {name: own[partner] for name, partner in self._trained.items()}
            with mode:
                graph = gradients.Graph(model, inputs, self._marked, seed)
                found = graph.backward(weights, upstream)
            return graph.outputs | found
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
        with (draws := integers.Draws()).watching():
            inputs = list(module.get_inputs())
        inputs = tree_map_only(
            torch.Tensor, lambda x: x.detach().cpu().requires_grad_(x.requires_grad), inputs
        )
        tensors = (each for each in tree_leaves(inputs) if isinstance(each, torch.Tensor))
        if sum(each.nbytes for each in tensors) * _BYTES_FOR_A_BYTE > most_bytes:
            return None
        self.reply["ranges"] = draws.ranges(inputs)
        self.reply["marked"] = [n for n, x in named(inputs, "input").items() if x.requires_grad]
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

    def trained(self) -> Named:
        self._models.clear()
        own = {n: x.detach().cpu() for n, x in self._model().named_parameters() if x.requires_grad}
        self._trained = {name: name for name in own}
        return {"pickle": torch.frombuffer(pickled(own), dtype=torch.uint8)}

    def special_values(self) -> None:
        inputs = on_device(self._inputs)
        with (uses := integers.Uses(inputs)).watching():
            self._model()(*inputs)
        self.reply["specials"] = uses.values

    def run(
        self,
        seed: int,
        is_fresh: bool,
        upstream: str,
        is_wide: bool = False,
        jitter: int = 0,
        nudge: int = 0,
    ) -> Named:
        if is_fresh:
            self._models.clear()
        seed_all(seed + jitter)
        inputs = tree_map_only(torch.Tensor, jittered, self._inputs) if jitter else self._inputs
        inputs = tree_map_only(torch.Tensor, widened, inputs) if is_wide else inputs
        if nudge:
            inputs = tree_map_only(torch.Tensor, lambda x: nudged(x, nudge), inputs)
        mode = double_precision() if is_wide else contextlib.nullcontext()
        return self._forward(self._model(is_wide), inputs, seed + jitter, mode, upstream)


class Candidate(Side):
    def build(self, arguments: bytearray, constants: dict[str, str], seed: int) -> None:
        self._prepare(load(self._path, constants, "ModelNew").ModelNew, arguments, seed)

    def _partners(self, weights: Named) -> dict[str, str]:
        """Finds each of the reference's by its name, or else as the next with its values."""
        self._models.clear()
        own = {n: each.detach().cpu().flatten() for n, each in weights_of(self._model()).items()}
        others = [name for name, _ in self._model().named_parameters() if name not in weights]
        partners = {}
        for name, values in weights.items():
            alike = (n for n in (name, *others) if n in own and is_same(own[n], values.flatten()))
            if found := next(alike, None):
                partners[name] = found
                del own[found]
        return partners

    def move_weights(self, moved: bytearray) -> None:
        old, new = unpickled(moved)
        partners = self._partners(old)
        self._weights |= {partner: new[name] for name, partner in partners.items()}
        self.reply["weights"] = [name for name in old if partners.get(name) != name]
        self._models.clear()

    def train(self, weights: bytearray) -> None:
        """Pairs the parameters, and names the reference's that have no partner."""
        self._trained = self._partners(theirs := unpickled(weights))
        self.reply["weights"] = [name for name in theirs if name not in self._trained]
        gradients.forget_tuning()

    def trace(self, seed: int, is_fresh: bool) -> None:
        """Goes forward with gradients on. If that raises, says whether it has a backward."""
        if is_fresh:
            self._models.clear()
        self._graph: gradients.Graph | None = None
        try:
            self._graph = gradients.Graph(self._model(), self._inputs, self._marked, seed)
        except Exception as error:
            self.reply["has_backward"] = gradients.is_from_function(error)

    def trace_back(self, **_: Any) -> None:
        """Follows `trace`, and says whether a backward of its own gives any gradient."""
        graph, self._graph = self._graph, None
        if graph:
            self.reply["has_backward"] = graph.has_own_backward()
            self._model().zero_grad()

    def run(self, seed: int, is_fresh: bool, upstream: str) -> Named:
        if is_fresh:
            self._models.clear()
        mode = contextlib.nullcontext()
        self._last = self._forward(self._model(), self._inputs, seed, mode, upstream)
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
