"""Each launch here is wrong, though on a GPU only `test_assert` would fail."""

import pytest
import torch
import triton
import triton.language as tl
from kernels import scale, scaled


@triton.jit
def unmasked(x):
    tl.store(x + tl.arange(0, 128), 1.0)  # overruns


@triton.jit
def spill(x):
    tl.store(x + tl.arange(0, 8), 1.0)  # leaves its view


@triton.jit
def gather(x, y):
    at = tl.arange(0, 8)
    tl.store(y + at, tl.load(x + at))  # reads between its rows


@triton.jit
def follow(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)  # was freed


@triton.jit
def accumulate(total):
    at = tl.arange(0, 128)
    tl.store(total + at, tl.load(total + at) + 1)  # reads what is there


@triton.jit
def shift(source, target):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(target + at, tl.load(source + at))  # races


@triton.jit(debug=True)
def insist(n):
    tl.device_assert(n < 0, "n is negative")  # fails


@pytest.fixture(autouse=True)
def idle_device():
    torch.cuda.synchronize()


def test_overrun():
    unmasked[(1,)](torch.zeros(100, device="cuda"))


def test_unwritten():
    accumulate[(1,)](torch.empty(128, device="cuda"))


def test_overlap():
    x = torch.arange(384.0, device="cuda")
    shift[(2,)](x[:256], x[128:])


def test_assert():
    insist[(1,)](7)


def test_view():
    spill[(1,)](torch.zeros(4, 4, device="cuda")[:, :3])


def test_read_outside_a_view():
    gather[(1,)](torch.zeros(4, 4, device="cuda")[:, :2], torch.zeros(8, device="cuda"))


def test_freed():
    follow[(1,)](torch.tensor([torch.ones(99, device="cuda").data_ptr()], device="cuda"))


def test_grid():
    with pytest.raises(RuntimeError, match="grid"):
        scale[(1, 1 << 16)](x := torch.ones(256, device="cuda"), x, 256, 2.0, 128)


def test_side_stream_starts_early():
    x = torch.ones(256, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        scaled(x)


def test_freed_while_a_side_stream_reads_it():
    x, side = torch.ones(256).cuda(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        scaled(x)
    del x
    torch.zeros(200, device="cuda")
    torch.cuda.synchronize()


def test_recorded_for_the_wrong_stream():
    x, side = torch.ones(256).cuda(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        scaled(x)
    x.record_stream(torch.cuda.current_stream())
    del x
    torch.zeros(200, device="cuda")
    torch.cuda.synchronize()


def test_updated_while_a_side_stream_writes_it():
    x = torch.ones(256).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        y = scaled(x)
    y.add_(1)


def test_pinned_is_read_before_its_copy_ends():
    assert torch.ones(256, device="cuda").to("cpu", non_blocking=True).sum() == 256


def test_pinned_is_written_before_its_copy_ends():
    (x := torch.ones(256).pin_memory()).cuda(non_blocking=True)
    x.zero_()


def test_side_stream_is_not_waited_for():
    x = torch.ones(256).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        y = scaled(x)
    y.sum()
