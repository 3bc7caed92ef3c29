"""No kernel, however wrong, crashes the core or touches memory that is not its own.

`python -m tests.emulator.test_fuzz 20000` is a long run. Under `make test-sanitizers` a stray
access is caught even where it would do no visible harm.
"""

import copy
import dataclasses
import random
import struct
import sys
from collections import Counter

import numpy as np

from ptxscope import parse_ptx
from ptxscope.emulator.checking import check
from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.kernels import lower
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.runs import Budget, Launch
from ptxscope.launch.tensor_maps import FIELDS, TensorMap
from ptxscope.ptx.model import Compound, Instruction
from tests.emulator.running import compiled
from tests.support import KERNELS

NUMBERS = [
    0,
    1,
    -1,
    3,
    31,
    32,
    33,
    64,
    255,
    4096,
    2**18,
    2**20,
    2**31,
    -(2**31),
    2**40,
    2**60,
    2**63 - 1,
]
WORDS = [
    "u8",
    "s16",
    "u32",
    "s64",
    "b64",
    "f16",
    "f32",
    "f64",
    "b128",
    "pred",
    "v2",
    "v4",
    "v8",
    "shared",
    "local",
    "global",
    "const",
    "volatile",
    "acquire",
    "rz",
    "wide",
    "hi",
    "x4",
]
GUARD = 256  # bytes on each side of a buffer that must stay as they are


def operand_like(old, others, chance):
    if isinstance(old, Compound) and old.items and chance.random() < 0.7:
        items = list(old.items)
        at = chance.randrange(len(items))
        items[at] = operand_like(items[at], others, chance)
        return Compound(old.kind, tuple(items))
    return chance.choice(NUMBERS if chance.random() < 0.4 or not others else others)


def mutate(function, donors, chance):
    """One change that ptxas would often refuse."""
    body = function.body
    at = chance.choice([n for n, each in enumerate(body) if isinstance(each, Instruction)])
    each, other = body[at], chance.choice(function.instructions)
    operands, words = list(each.operands), each.opcode.split(".")
    way = chance.randrange(8)
    if way < 3 and operands:
        n = chance.randrange(len(operands))
        operands[n] = operand_like(operands[n], other.operands, chance)
        body[at] = each._replace(operands=tuple(operands))
    elif way == 3:
        words.insert(chance.randrange(1, len(words) + 1), chance.choice(WORDS))
        body[at] = each._replace(opcode=".".join(words[: len(words) - chance.randrange(2)]))
    elif way == 4:
        body[at] = each._replace(opcode=chance.choice(donors))
    elif way == 5:
        body[at] = each._replace(guard=other.guard)
    elif way == 6:
        body.insert(at, other)
    elif len(function.instructions) > 1:
        del body[at]


def mutant_of(original, functions, donors, chance):
    module = dataclasses.replace(original, functions=dict(original.functions))
    for function in functions:
        module.functions[function.name] = own = copy.copy(function)
        own.body = function.body and list(function.body)
        for _ in range(chance.choice([1, 1, 2, 5]) if own.instructions else 0):
            mutate(own, donors, chance)
    return module


def kind_of(outcome):
    outcome.counts()
    return outcome.faults[0].kind if outcome.faults else "not run" if outcome.obstacle else "clean"


def run_mutant(kernel, donors, chance):
    module = mutant_of(kernel.build.module, kernel.functions, donors, chance)
    device, whole = Device(), np.full((4, 2048 + 2 * GUARD), 0x5A, np.uint8)
    whole[:, GUARD:-GUARD].view(np.int32)[:] = np.arange(512)
    buffers = [
        device.add(Allocation("b", row[GUARD:-GUARD], is_unwritten=chance.random() < 0.2))
        for row in whole
    ]
    parameters = np.array([each.address for each in buffers]).tobytes()
    try:
        lowered = lower(module, module.functions[kernel.symbol])
    except Unsupported:
        return "not run"
    geometry = (2, 1, 1), (chance.choice([32, 40, 64]), 1, 1)
    outcome = check(
        Launch(
            LoadedModule(device, module),
            lowered,
            *geometry,
            parameters,
            256,
            budget=Budget(10**6, 64),
        )
    )
    assert (whole[:, :GUARD] == 0x5A).all() and (whole[:, -GUARD:] == 0x5A).all()
    return kind_of(outcome)


def run_asynchronous_mutant(original, donors, chance):
    """Its tensor map is mutated too, in place of the code or as well."""
    device, whole = Device(), np.full((3, 2048 + 2 * GUARD), 0x5A, np.uint8)
    tensor, *rest = (device.add(Allocation("b", row[GUARD:-GUARD])).address for row in whole)
    swizzle = chance.choice(["none", "64B"])
    encoded = bytearray(
        TensorMap("int32", tensor, (32, 16), (128,), (16, 4), swizzle=swizzle).encode()
    )
    for _ in range(chance.choice([0, 0, 1, 3])):
        offset, letter, count = chance.choice(list(FIELDS.values()))
        at = offset + chance.randrange(count) * struct.calcsize(letter)
        encoded[at] = chance.choice([0, 1, 2, 3, 4, 8, 13, 14, 15, 16, 32, 128, 255])
    module = mutant_of(original, original.kernels[: chance.randrange(4)], donors, chance)
    try:
        lowered = lower(module, module.kernels[0])
    except Unsupported:
        return "not run"
    launch = Launch(
        LoadedModule(device, module),
        lowered,
        (2, 1, 1),
        (chance.choice([32, 40, 64]), 1, 1),
        bytes(encoded) + np.array(rest).tobytes(),
        budget=Budget(10**6, 64),
        cluster=(2, 1, 1),
        counts_traffic=True,
        cached_lines=chance.choice([0, 0, 0, 64]),  # as the estimate runs it
    )
    outcome = check(launch)
    assert (whole[:, :GUARD] == 0x5A).all() and (whole[:, -GUARD:] == 0x5A).all()
    return kind_of(outcome)


def tally(seeds, run):
    outcomes = Counter()
    for seed in seeds:
        try:
            outcomes[run(random.Random(seed))] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    return outcomes


def fuzz(seeds):
    sources = ((KERNELS / name).read_text() for name in ("faults.cu", "tensor.cu"))
    kernels = [
        each for source in sources for each in compiled(source).values() if len(each.ptx) < 400
    ]
    donors = sorted({each.opcode for kernel in kernels for each in kernel.ptx})
    return tally(seeds, lambda chance: run_mutant(chance.choice(kernels), donors, chance))


def fuzz_asynchronous(seeds):
    module = parse_ptx((KERNELS / "asynchrony.ptx").read_text())
    donors = sorted({each.opcode for each in module.kernels[0].instructions})
    return tally(seeds, lambda chance: run_asynchronous_mutant(module, donors, chance))


def test_mutated_asynchronous_ptx():
    kinds = {"clean", "not run", "out-of-bounds", "misaligned", "race", "barrier", "deadlock"}
    assert kinds <= fuzz_asynchronous(range(400)).keys()


def test_mutated_ptx():
    assert {"clean", "not run", "out-of-bounds", "misaligned", "race", "unwritten"} <= fuzz(
        range(1000)
    ).keys()


if __name__ == "__main__":
    for each in (fuzz, fuzz_asynchronous):
        print(each(range(int(sys.argv[1]))))
