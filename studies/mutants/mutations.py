"""One edit at a time to the corpus's correct kernels."""

import hashlib
import random
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.sweeps.corpus import find_pairs

Operator = tuple[str, str | Callable[[re.Match[str]], str]]
_INTEGER = r"(?<![\w.])(?<!e-)(?<!axis=)(?<!arange\()(?<!program_id\()(\d+)(?![\w.])"

# Some are meant to break a kernel and some to leave it alone; the ground truth decides which did.
_SHARED: tuple[Operator, ...] = (
    (_INTEGER, lambda m: str(int(m[1]) + 1)),
    (_INTEGER, lambda m: str(abs(int(m[1]) - 1))),
    (r"(?<![\w.])(\d+\.\d*)(?![\de])", lambda m: repr(float(m[1]) * 1.01 or 0.01)),
    (r"1e-\d+", "1e-6"),
    (r" < ", " <= "),
    (r" < ", " != "),
    (r" <= ", " < "),
    (r" > ", " >= "),
    (r" >= ", " > "),
    (r" >= ", " == "),
    (r" == ", " <= "),
    (r" \+ ", " - "),
    (r" - ", " + "),
    (r" \* ", " + "),
    (r" / ", " * "),
    (r" [-+*]= ", " = "),
    (r"(?<=[(\[=] )([\w.]+) \* ([\w.]+)(?=[ ;\])])", r"\2 * \1"),
    (r"(?<=[(;=] )(\w+) < (\w+)(?=[;)\n])", r"\1 <= \2 - 1"),
)
_CUDA: tuple[Operator, ...] = (
    (r" && ", " || "),
    (r"fmaxf", "fminf"),
    (r"fabsf|sqrtf", ""),
    (r"expf", "exp2f"),
    (r"\bmin\(", "max("),
    (r"\bmax\(", "min("),
    (r"blockDim", "gridDim"),
    (r"if \(.*\) return;", ";"),
    (r"\+\+(\w+)\)", r"\1 += 2)"),
    (r"(?<=\* )cols\b", "(cols & 255)"),
    (r"-INFINITY", "0.0f"),
    (r"-INFINITY", "-1e4f"),
    (r" - peak\)", ")"),
    (r"Idx\.x", "Idx.y"),
    (r"__sync(threads|warp)\(\);", ";"),
    (r"__syncthreads\(\);", "__syncthreads(); __syncthreads();"),
    (r"(?<=\[)(\w+) \* (\w+) \+ (\w+)(?=\])", r"\3 + \2 * \1"),
    (r"/= 2", ">>= 1"),
    (r"(?m)^(?= +for )", "#pragma unroll 1\n"),
    (r"(?<=[( ])int (?=\w+ = )", "unsigned "),
    (r"(?<=  )float (?=\w+ = )", "double "),
)
_TRITON: tuple[Operator, ...] = (
    (r" & ", " | "),
    (r"tl\.max", "tl.min"),
    (r"tl\.sum", "tl.max"),
    (r'-float\("inf"\)', "0.0"),
    (r'-float\("inf"\)', "-1e4"),
    (r" - (\w*peak|tl\.max\(\w+, axis=0\))\)", ")"),
    (r", mask=[\w <]+(, other=0\.0)?(?=\))", ""),
    (r"tl\.exp\(", "tl.exp2("),
    (r"program_id\(0\)", "program_id(1)"),
)
_NARROWED = {
    *("attention", "control_horner", "decay_double_literal", "edge_epsilon_outside_root"),
    *("edge_leading_mask", "edge_one_pass_variance", "gelu", "l2norm", "matmul", "silu"),
    *("rewrite_base_two", "rewrite_four_accumulators", "rewrite_lerp_weights"),
    *("triton_gelu", "triton_l2norm", "triton_rewrite_softmax_online", "triton_rmsnorm"),
}
_KERNEL = re.compile(r"(?:__global__ void (?:__launch_bounds__\S+\s)?|def )(\w+)\(")


class Original(NamedTuple):
    path: Path
    kernel: str
    text: str
    launch: str  # the launch file's text, for this side alone

    @property
    def is_triton(self) -> bool:
        return self.path.suffix == ".py"


class Mutant(NamedTuple):
    original: Original
    text: str
    line: str  # as edited

    @property
    def name(self) -> str:
        """A C++ identifier, which changes with anything that the mutant's results depend on."""
        parts = self.original.text + self.original.launch + self.text
        return "m" + hashlib.sha256(parts.encode()).hexdigest()[:10]


def originals() -> list[Original]:
    """The pairs are listed, so that the sample stays as it is while the corpus grows."""
    pairs = {each.folder.name: each for each in find_pairs(Path(__file__).parents[2] / "corpus")}
    found = []
    for name in Path(__file__).with_name("originals.txt").read_text().split():
        path = pairs[name].side("correct")
        text, launch = path.read_text(), path.with_name("launch.toml").read_text()
        (kernel,) = _KERNEL.findall(text)
        found.append(Original(path, kernel, text, launch.partition("[new]")[0]))
    return found


def narrow_originals() -> list[Original]:
    """Some of those with 16-bit buffers. They still compute in float32, as most such kernels do."""
    found = []
    for each in originals():
        if each.path.parent.name not in _NARROWED:
            continue
        for dtype in ("float16",) if each.is_triton else ("float16", "bfloat16"):
            if each.is_triton:  # its interpreter has no bfloat16
                text = re.sub(r"(?m)= tl\.load\(.*\)$", r"\g<0>.to(tl.float32)", each.text)
            else:
                text = re.sub(r"float\*", f"{dtype.title()}*", each.text)
            launch = re.sub(r'"float32"(?=, shape)', f'"{dtype}"', each.launch)
            found.append(each._replace(text=text, launch=launch))
    return found


def mutants_of(original: Original) -> Iterator[Mutant]:
    text = original.text
    for pattern, change in (*_SHARED, *(_TRITON if original.is_triton else _CUDA)):
        for match in re.finditer(pattern, text):
            start = text.rfind("\n", 0, match.start()) + 1
            new = match.expand(change) if isinstance(change, str) else change(match)
            if "//" not in text[start : match.start()] and new != match[0]:
                edited = text[: match.start()] + new + text[match.end() :]
                line = edited[start : edited.find("\n", match.start() + len(new))]
                yield Mutant(original, edited, " ".join(line.split()))


def sample(count: int | None, among: Sequence[Original]) -> list[Mutant]:
    """In a fixed random order, so that a shorter run is the start of a longer one.

    One in six is Triton's, which costs several times as much to compile and interpret.
    """
    everything = {each.name: each for own in among for each in mutants_of(own)}
    shuffled = random.Random(0).sample(list(everything.values()), len(everything))
    cuda = [each for each in shuffled if not each.original.is_triton]
    triton = [each for each in shuffled if each.original.is_triton]
    rounds = ([*cuda[5 * n : 5 * n + 5], *triton[n : n + 1]] for n in range(len(shuffled)))
    return [each for own in rounds for each in own][:count]
