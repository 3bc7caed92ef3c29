"""Tensor copies against NumPy, and the tensor maps that they read."""

import dataclasses
import struct

import numpy as np
import pytest

from ptxscope import parse_ptx
from ptxscope.emulator.checking import check
from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.kernels import lower
from ptxscope.emulator.runs import Launch
from ptxscope.launch.tensor_maps import TensorMap

KERNEL = """.version 8.8
.target sm_100a
.address_size 64
.visible .entry k(.param .align 64 .b8 given[128], .param .u64 flat_, .param .u64 scratch_) {{
.shared .align 1024 .b8 tile[8192];
.shared .align 8 .b64 full;
.reg .b64 map, flat, scratch, wide;
.reg .b32 word, at;
.reg .pred first, done;
mov.b64 map, given;
cvta.param.u64 map, map;
ld.param.u64 flat, [flat_];
ld.param.u64 scratch, [scratch_];
elect.sync _|first, -1;
@first mbarrier.init.shared.b64 [full], 1;
{prologue}
@!first exit;
mbarrier.arrive.expect_tx.shared.b64 _, [full], {counted};
{load}
again: mbarrier.try_wait.parity.shared.b64 done, [full], 0;
@!done bra again;
{store}
cp.async.bulk.commit_group;
cp.async.bulk.wait_group 0;
}}"""
ON_MBARRIER = "shared::cluster.global.mbarrier::complete_tx::bytes"


def run(tensor, flat, description, prologue="", counted=None, **copies):
    device = Device()
    address, *pointers = (
        device.add(Allocation(name, each.reshape(-1).view(np.uint8), each.dtype)).address
        for name, each in (("tensor", tensor), ("flat", flat), ("scratch", np.zeros(128, "u1")))
    )
    text = KERNEL.format(prologue=prologue, counted=counted or flat.nbytes, **copies)
    module = parse_ptx(text.replace("ADDRESS", str(address)))
    encoded = dataclasses.replace(description, address=address).encode()
    lowered = lower(module, module.kernels[0])
    parameters = encoded + struct.pack("<QQ", *pointers)
    return check(Launch(LoadedModule(device, module), lowered, (1, 1, 1), (32, 1, 1), parameters))


def described(tensor, box, dtype=None, **more):
    """The box, as each corner below, is given outermost first, as NumPy has it."""
    strides = tensor.strides[-2::-1]
    return TensorMap(dtype or tensor.dtype.name, 0, tensor.shape[::-1], strides, box[::-1], **more)


def at(corner):
    return f"[map, {{{', '.join(map(str, corner[::-1]))}}}]"


def load(tensor, description, corner, shape, mode="", offset=0, **more):
    flat, rank = np.zeros(shape, tensor.dtype), 2 if mode else len(corner)
    copy = (
        f"cp.async.bulk.tensor.{rank}d.{ON_MBARRIER}{mode} [tile+{offset}], {at(corner)}, [full];"
    )
    back = f"cp.async.bulk.global.shared::cta.bulk_group [flat], [tile+{offset}], {flat.nbytes};"
    return flat, run(tensor, flat, description, load=copy, store=back, **more)


def store(tensor, description, corner, flat, how="cp.async.bulk.tensor.2d"):
    fetch = f"cp.async.bulk.{ON_MBARRIER} [tile], [flat], {flat.nbytes}, [full];"
    copy = f"{how}.global.shared::cta.bulk_group {at(corner)}, [tile];"
    return run(tensor, flat, description, load=fetch, store=copy)


def clean(outcome):
    return (outcome.faults, outcome.obstacle, outcome.is_complete) == ([], None, True)


def numbers(*shape, dtype=np.int32):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.parametrize("corner", [(0, 0, 0, 0, 4), (-1, 2, -1, 1, -4), (2, -1, 3, 3, 8)])
def test_a_load_fills_what_lies_outside_with_zeros(rank, corner):
    tensor, box, corner = (
        numbers(*(3, 3, 4, 5, 12)[-rank:]),
        (2, 2, 2, 3, 8)[-rank:],
        corner[-rank:],
    )
    flat, outcome = load(tensor, described(tensor, box), corner, box)
    wanted = np.pad(tensor, 4)[
        tuple(slice(4 + a, 4 + a + n) for a, n in zip(corner, box, strict=True))
    ]
    assert clean(outcome) and np.array_equal(flat, wanted)
    requested = sum(each.bytes_requested for each in outcome.counts())
    assert requested == 4 * np.count_nonzero(wanted) + flat.nbytes


def test_nan_fill_element_strides_and_tf32():
    tensor = numbers(7, 4, dtype=np.float32) + np.float32(2**-13)
    description = described(tensor, (5, 8), "tfloat32", element_strides=(1, 2), fills_nan=True)
    flat, outcome = load(tensor, description, (3, 0), (3, 8))
    wanted = np.full((3, 8), np.nan)
    wanted[:2, :4] = np.round(tensor[3::2])
    assert clean(outcome) and np.array_equal(flat, wanted, equal_nan=True)


# The ISA's tables: which 16 bytes of each 128 come where.
PATTERNS = {
    "32B": "01234567 10325476",
    "64B": "01234567 10325476 23016745 32107654",
    "128B": "01234567 10325476 23016745 32107654 45670123 54761032 67452301 76543210",
    "128B_atom_32B": "01234567 23016745 45670123 67452301",
    "128B_atom_64B": "01234567 45670123",
}


@pytest.mark.parametrize("swizzle", PATTERNS)
@pytest.mark.parametrize("line", [0, 3])
def test_a_swizzle_follows_the_shared_address(swizzle, line):
    width = int(swizzle.partition("B")[0]) // 4
    tensor, pattern = numbers(512 // width, width), PATTERNS[swizzle].split()
    description = described(tensor, tensor.shape, swizzle=swizzle)
    flat, outcome = load(tensor, description, (0, 0), (16, 8, 4), offset=128 * line)
    lines = enumerate(tensor.reshape(16, 8, 4), line)
    wanted = [each[list(map(int, pattern[n % len(pattern)]))] for n, each in lines]
    assert clean(outcome) and np.array_equal(flat, wanted)
    if line == 0:
        back = np.zeros_like(tensor)
        assert clean(store(back, description, (0, 0), flat)) and np.array_equal(back, tensor)


def test_a_store_leaves_out_what_lies_outside():
    whole, flat = np.zeros((6, 12), np.int32), numbers(4, 8)
    description = dataclasses.replace(described(whole, (4, 8)), sizes=(10, 5))
    assert clean(store(whole, description, (3, 4), flat))
    assert np.array_equal(whole[3:5, 4:10], flat[:2, :6]) and np.count_nonzero(whole) == 12


@pytest.mark.parametrize(
    ("name", "function", "dtype"),
    [
        ("add", np.add, "float32"),
        ("add", np.add, "float16"),
        ("min", np.minimum, "int32"),
        ("max", np.maximum, "int64"),
        ("max", np.maximum, "uint32"),
        ("xor", np.bitwise_xor, "int32"),
    ],
)
def test_a_reduction_takes_its_type_from_the_map(name, function, dtype):
    tensor, flat = numbers(4, 8, dtype=dtype), (3 * numbers(4, 8) - 40).astype(dtype)
    wanted, how = function(tensor, flat), f"cp.reduce.async.bulk.tensor.2d.{name}"
    assert clean(store(tensor, described(tensor, (4, 8)), (0, 0), flat, how))
    assert np.array_equal(tensor, wanted)


def test_gather_and_scatter():
    tensor, rows = numbers(9, 16), [5, 0, 8, 2]
    description, corner = described(tensor, (1, 8)), (*rows[::-1], 4)
    flat, outcome = load(tensor, description, corner, (4, 8), ".tile::gather4")
    assert clean(outcome) and np.array_equal(flat, tensor[rows, 4:12])
    back = np.zeros_like(tensor)
    assert clean(store(back, description, corner, flat, "cp.async.bulk.tensor.2d.tile::scatter4"))
    assert np.array_equal(back[rows, 4:12], flat) and np.count_nonzero(back) == flat.size


def test_padded_nibbles_take_twice_the_room():
    tensor = numbers(2, 64, dtype=np.uint8)
    description = TensorMap("16u4_align16b", 0, (128, 2), (64,), (128, 2))
    flat, outcome = load(tensor, description, (0, 0), (16, 16), counted=tensor.nbytes)
    assert clean(outcome) and np.array_equal(flat[:, :8], tensor.reshape(16, 8))


REPLACE = "@first tensormap.replace.tile.{}.shared::cta.b1024.{} [tile+4096], {};\n"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [scratch], 128;"
MADE_IN_KERNEL = f"""mov.u32 at, %laneid;
shl.b32 at, at, 2;
mov.u32 word, tile;
add.u32 at, at, word;
st.shared.b32 [at+4096], 0;
bar.warp.sync -1;
{REPLACE.format("global_address", "b64", "ADDRESS")}
{REPLACE.format("rank", "b32", 1)}
{REPLACE.format("elemtype", "b32", 3)}
{REPLACE.format("global_stride", "b64", "0, 48")}
{"".join(REPLACE.format("global_dim", "b32", each) for each in ("0, 12", "1, 5"))}
{"".join(REPLACE.format("box_dim", "b32", each) for each in ("0, 4", "1, 2"))}
{"".join(REPLACE.format("element_stride", "b32", each) for each in ("0, 1", "1, 1"))}
tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
    [scratch], [tile+4096], 128;
{ACQUIRE}
mov.b64 map, scratch;"""


def test_a_map_made_in_the_kernel_needs_its_fence():
    tensor = numbers(5, 12)
    unused = described(tensor, (1, 12))
    flat, outcome = load(tensor, unused, (3, 8), (2, 4), prologue=MADE_IN_KERNEL)
    assert clean(outcome) and np.array_equal(flat, tensor[3:, 8:])
    _, outcome = load(tensor, unused, (3, 8), (2, 4), prologue=MADE_IN_KERNEL.replace(ACQUIRE, ""))
    assert "missing proxy fence" in outcome.faults[0].message


@pytest.mark.parametrize(
    ("between", "after", "is_right"),
    [
        ("CHANGE", "", False),
        ("", "CHANGE", True),
        ("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; CHANGE", "", True),
    ],
)
def test_a_map_may_change_only_once_its_copy_has_fetched_it(between, after, is_right):
    tensor, flat = numbers(5, 12), np.zeros((2, 4), np.int32)
    change = "tensormap.replace.tile.global_dim.global.b1024.b32 [scratch], 0, 8;"
    fetch = f"cp.async.bulk.tensor.2d.{ON_MBARRIER} [tile], {at((0, 0))}, [full]; {between}"
    copies = {"load": fetch.replace("CHANGE", change), "store": after.replace("CHANGE", change)}
    outcome = run(tensor, flat, described(tensor, (1, 12)), MADE_IN_KERNEL, **copies)
    assert ["before the wait" in each.message for each in outcome.faults] == [True] * (not is_right)


@pytest.mark.parametrize(
    ("corner", "changes", "more", "kind", "words"),
    [
        ((0, 1), {}, {}, "misaligned", "starts at element 1"),
        ((0, 0), {}, {"offset": 64}, "misaligned", "byte 64 of shared `tile`"),
        ((0, 0), {}, {"offset": 8192}, "out-of-bounds", "shared `tile`, which has 8192"),
        ((0, 0, 0), {}, {}, "out-of-bounds", "the dimensions of its tensor map"),
        ((4, 0), {"sizes": (12, 9)}, {}, "out-of-bounds", "element 60 of `tensor`, which has 60"),
        ((0, 0), {}, {"prologue": "mov.b64 map, scratch;"}, "out-of-bounds", "no tensor map"),
    ],
)
def test_a_wrong_copy_is_a_fault(corner, changes, more, kind, words):
    tensor = numbers(5, 12)
    description = dataclasses.replace(described(tensor, (2, 4)), **changes)
    fault = load(tensor, description, corner, (2, 4), **more)[1].faults[0]
    assert fault.kind == kind and words in fault.message


def test_what_the_isa_leaves_open_is_not_run():
    tensor = numbers(4, 4, 8)
    for changes, words in (({"swizzle": "64B"}, "swizzle"), ({"interleave": "16B"}, "interleaved")):
        _, outcome = load(tensor, described(tensor, (1, 4, 8), **changes), (0, 0, 0), (4, 8))
        assert not outcome.faults and words in outcome.obstacle.message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"address": 8}, "address must be a multiple of 16"),
        ({"strides": (40,)}, "strides must be multiples of 16"),
        ({"box": (4, 257)}, "box sizes must be from 1 to 256"),
        ({"box": (3, 2)}, "multiple of 16 bytes, not 12"),
        ({"box": (12, 2), "swizzle": "32B"}, "more than its swizzle"),
        ({"sizes": (12,)}, "needs 0 strides"),
        ({"fills_nan": True}, "only floats"),
    ],
)
def test_a_map_that_the_driver_refuses(changes, words):
    with pytest.raises(ValueError, match=words):
        dataclasses.replace(described(numbers(5, 12), (2, 4)), **changes).encode()
