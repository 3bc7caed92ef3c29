"""Tests as a project with a GPU would write them. They know nothing of ptxscope."""

import concurrent.futures
import copy
import io
import math
import multiprocessing
import subprocess
import sys
from pathlib import Path

import kernels
import pytest
import torch
import triton
import triton.language as tl
from kernels import Scale, scale, scaled
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from triton.tools.tensor_descriptor import TensorDescriptor

AT_IMPORT = torch.arange(256.0, device="cuda")


def _plus_one(x):
    return x + 1


@pytest.fixture
def x():
    return torch.randn(256, device="cuda")


@pytest.mark.parametrize(
    "make",
    [
        lambda: AT_IMPORT + 1,
        lambda: torch.ones(256).cuda(),
        lambda: torch.ones(256).to("cuda:0", torch.float32),
        lambda: torch.ones(256).to(AT_IMPORT),
        lambda: torch.ones(256).type_as(AT_IMPORT),
        lambda: torch.ones(256, device=0),
        lambda: torch.ones(256, pin_memory=True).to(torch.device(0), non_blocking=True),
        lambda: torch.tensor([1.0] * 256, device=torch.cuda.current_device()),
        lambda: torch.as_tensor(torch.ones(256).numpy(), device="cuda"),
        lambda: torch.cat([AT_IMPORT[:128], AT_IMPORT.new_ones(128)]),
        lambda: torch.randn(256, device="cuda", generator=torch.Generator("cuda").manual_seed(1)),
        lambda: torch.vmap(torch.neg)(AT_IMPORT),
        lambda: torch.jit.script(_plus_one)(AT_IMPORT),
        lambda: torch.nn.Linear(16, 16, device="meta").to_empty(device="cuda").weight.data.zero_(),
        lambda: torch.nn.Linear(16, 16).cuda().weight,
        lambda: torch.nn.Linear(16, 16).to(0).weight,
        lambda: copy.deepcopy(torch.nn.Linear(16, 16, device="cuda")).weight,
    ],
)
def test_each_way_of_making_a_tensor_on_the_gpu(make):
    x = make()
    assert (x.device, x.is_cpu, x.get_device()) == (torch.device("cuda:0"), False, 0)
    assert_close(scaled(x), 2 * x)


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.ones(2).is_cuda and not torch.ones(2, device="cpu").is_cuda
        assert torch.get_default_device().type == "cuda"
    assert not torch.ones(2).is_cuda


def test_tensors_with_no_memory_of_their_own(x):
    with torch._subclasses.FakeTensorMode():
        assert torch.empty(1 << 20).numel() == 1 << 20
    scale[(2,)](x.to_sparse().to_dense(), y := torch.empty_like(x), 256, 2.0, 128)
    assert y.equal(2 * x)


def test_the_gpus_generator():
    torch.cuda.manual_seed(1)
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(4, device="cuda")
    torch.cuda.manual_seed(1)
    assert torch.rand(4, device="cuda").equal(first)


def test_a_move_is_a_copy_and_the_host_stays_the_host(x):
    host = x.cpu()
    moved = host.cuda()
    scaled(moved, y=moved)
    assert_close(moved.cpu(), 2 * host)
    assert x.cuda() is x and (host + 1).device.type == "cpu"
    assert not torch.nn.Linear(2, 2).cuda().cpu().weight.is_cuda
    with pytest.raises(ValueError, match="cpu tensor"):
        scaled(x, y=host)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        host.to("cuda:1")


def test_views_stay_aliases(x):
    whole = torch.zeros(3, 256, device="cuda")
    whole[0], last = x, whole[2]
    scaled(whole[0], y=last)
    assert_close(whole, torch.stack([x, 0 * x, 2 * x]))


def test_autograd(x):
    leaf = x.cpu().requires_grad_()
    checkpoint(Scale.apply, Scale.apply(leaf.cuda()), use_reentrant=True).sum().backward()
    assert leaf.grad.is_cpu and leaf.grad.equal(torch.full((256,), 9.0))
    (gradient,) = torch.autograd.grad(Scale.apply(x.requires_grad_()).square().sum(), x)
    assert_close(scaled(gradient), 36 * x)


def test_an_optimisers_state_is_on_the_gpu():
    layer = torch.nn.Linear(16, 16).cuda()
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.ones(16, device="cuda")).sum().backward()
    optimiser.step()
    assert layer.weight.grad.is_cuda and optimiser.state[layer.weight]["exp_avg"].is_cuda


def test_autocast(x):
    square = x.view(16, 16)
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and (square @ square).dtype == torch.float16
    with torch.autocast("cuda", torch.bfloat16):
        assert (square @ square).dtype == torch.get_autocast_dtype("cuda") == torch.bfloat16
    assert (square @ square).dtype == torch.float32


def test_a_product_into_a_wider_type():
    wide = torch.full((1, 1), 1000.0, dtype=torch.float16, device="cuda")
    with torch.autocast("cuda"):
        assert torch.mm(wide, wide, out_dtype=torch.float32).item() == 1e6


def test_a_custom_operator_runs_its_code_for_the_device(x):
    @torch.library.custom_op("ours::double", mutates_args=(), device_types="cuda")
    def double(x: torch.Tensor) -> torch.Tensor:
        return scaled(x)

    double.register_kernel("cpu", lambda x: x - 1)
    double.register_fake(torch.empty_like)
    assert_close(torch.compile(lambda x: torch.ops.ours.double(x) + 1)(x), 2 * x + 1)
    assert_close(double(x.cpu()), x.cpu() - 1)


def test_a_saved_tensor_comes_back_where_it_was(x):
    torch.save([x, x.cpu()], file := io.BytesIO())
    for where, wanted in [(None, [True, False]), ("cuda", [True, True]), ("cpu", [False, False])]:
        file.seek(0)
        assert [each.is_cuda for each in torch.load(file, map_location=where)] == wanted


def test_properties_streams_and_events(x):
    assert torch.cuda.get_device_capability() == (8, 0)
    assert torch.cuda.get_device_properties(x.device).multi_processor_count == 108
    start, end, stream = torch.cuda.Event(True), torch.cuda.Event(True), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.device(x.device), torch.cuda.stream(stream):
        start.record()
        y = scaled(x)
        end.record()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0 and y.equal(2 * x)
    assert scale.warmup(x, y, 256, 2.0, 128, grid=(1,)).n_regs > 0


def test_memory_that_pytorch_has_written_is_not_unwritten(x):
    writers = [
        lambda y: y.copy_(x),
        lambda y: torch.add(x, 0, out=y),
        lambda y: y.view(2, 128).index_copy_(0, torch.arange(2, device="cuda"), x.view(2, 128)),
        lambda y: scaled(x, 1.0, y),
    ]
    for write in writers:
        write(y := torch.empty_like(x))
        assert_close(scaled(y), 2 * x)
    half = torch.empty(512, device="cuda")
    half[:256] = x
    assert_close(scaled(half[:256]), 2 * x)
    every_byte = torch.empty(256, dtype=torch.uint8, device="cuda").copy_(torch.arange(256))
    assert scaled(every_byte, 1).equal(every_byte)


def test_an_autotuner_tries_each_configuration_and_takes_the_first_that_compiles(x):
    tried = []
    configs = [triton.Config({"BLOCK": n}, pre_hook=tried.append) for n in (32, 64, 128)]

    @triton.autotune(configs, key=["n"], reset_to_zero=["total"])
    @triton.heuristics({"IS_EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    @triton.jit
    def add_up(x, total, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
        tl.static_assert(IS_EVEN and BLOCK > 32)
        tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))

    total = torch.zeros((), device="cuda")
    add_up[lambda meta: (256 // meta["BLOCK"],)](x, total, 256)
    assert_close(total, x.sum())
    assert [each["BLOCK"] for each in tried] == [32, 64, 128, 64]


def test_tensor_descriptors(x):
    @triton.jit
    def widen(source, y, rows):
        target = tl.make_tensor_descriptor(y, [rows, 32], [32, 1], [16, 32])
        target.store([0, 0], source.load([0, 0]))

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    y = torch.empty(16, 32, device="cuda")
    widen[(1,)](TensorDescriptor.from_tensor(x.view(16, 16), [16, 32], padding="nan"), y, 16)
    assert y[:, :16].equal(x.view(16, 16)) and y[:, 16:].isnan().all()


def test_scalars_and_tuples():
    @triton.jit
    def keep(y, pair, nothing, half: tl.float16, brain: tl.bfloat16, double: tl.float64, flag):
        values = pair[0], pair[1][0], pair[1][1], half, brain, double, flag
        for index in tl.static_range(7):
            tl.store(y + index, tl.cast(values[index], tl.float64))

    y = torch.empty(7, dtype=torch.float64, device="cuda")
    keep[(1,)](y, (-(2**40), (1, -math.inf)), None, 1.5, -2.5, 0.1, True)
    assert y.tolist() == [-(2**40), 1, -math.inf, 1.5, -2.5, 0.1, 1]


def test_a_table_of_pointers(x):
    @triton.jit
    def double_each(table):
        at = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 128)
        tl.store(at, 2 * tl.load(at))

    first, second = x.clone(), x.clone()
    double_each[(2,)](torch.tensor([first.data_ptr(), second[128:].data_ptr()], device="cuda"))
    assert_close(first + second, 3 * x)


def test_a_kernel_prints_to_the_programs_output(capfd):
    @triton.jit
    def greet(n):
        tl.device_print("n is", n)

    greet[(1,)](7, num_warps=1)
    assert "n is: 7" in capfd.readouterr().out


def test_an_empty_grid_does_nothing(x):
    scale[(0,)](x, x, 256, 2.0, 128)


def test_a_graph_runs_only_when_it_is_replayed(x):
    graph, count = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        count += 1
        y = scaled(scaled(x + count).sin()) + torch.rand_like(x)
    others = [torch.zeros_like(x) for _ in range(8)]
    for number in (1, 2):
        x.normal_()
        torch.manual_seed(number)
        graph.replay()
        torch.manual_seed(number)
        assert_close(y, 2 * (2 * (x + number)).sin() + torch.rand_like(x))
    assert not any(each.any() for each in others)


def test_a_backward_pass_on_a_side_stream_has_no_race(x):
    side, leaf = torch.cuda.Stream(), x.requires_grad_()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = Scale.apply(leaf)
    torch.cuda.current_stream().wait_stream(side)
    y.sum().backward()
    assert leaf.grad.eq(3).all()


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: torch.nn.Conv1d(4, 4, 3, groups=4), (2, 4, 8)),
        (lambda: torch.nn.Conv3d(2, 4, 2), (1, 2, 3, 3, 3)),
        (lambda: torch.nn.BatchNorm2d(4), (2, 4, 3, 3)),
        (lambda: torch.nn.RMSNorm(8), (3, 8)),
        (lambda: torch.nn.LSTM(8, 4, 2), (3, 2, 8)),
        (lambda: torch.nn.GRU(8, 4), (3, 2, 8)),
        (lambda: torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0), (3, 2, 8)),
    ],
)
def test_layers_train_as_on_the_cpu(make, shape):
    host, given = make(), torch.randn(shape)
    layers = {"cpu": host, "cuda": copy.deepcopy(host).cuda()}
    for device, layer in layers.items():
        layer(given.to(device))[0].sin().sum().backward()
        torch.optim.SGD(layer.parameters(), 0.1).step()
    assert_close(*(each.state_dict() for each in layers.values()), check_device=False)


def test_storages_and_views(x):
    storage = x.clone().untyped_storage()
    assert storage.resize_(2048).nbytes() == 2048 and x.new_empty(0).set_(storage)[:256].equal(x)
    assert storage.resize_(0).data_ptr() == 0
    pairs = torch.view_as_complex(x.view(128, 2)).conj()
    assert_close(pairs[::2].imag, -x[1::4])
    with torch.inference_mode():
        assert not x[1:].is_inference() and (x + 1)[1:].is_inference()
    assert x.half().softmax(0, dtype=torch.float32).sum().item() == pytest.approx(1)


def test_dropout_draws_from_the_gpus_generator_alone(x):
    state, drawn = torch.get_rng_state(), []
    for seed in (1, 1, 2):
        torch.cuda.manual_seed(seed)
        drawn.append(torch.nn.functional.dropout(x))
    assert drawn[0].equal(drawn[1]) and not drawn[0].equal(drawn[2])
    assert torch.get_rng_state().equal(state)


def test_a_kernel_may_write_all_that_its_views_and_tables_cover():
    @triton.jit
    def fill(left, right, table):
        rows = tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 2)
        tl.store(left + rows, 1.0)
        tl.store(right + rows, 1.0)
        tl.store(tl.load(table).to(left.dtype), 1.0)

    whole, other = torch.zeros(2, 4, 8, device="cuda"), torch.zeros(1, device="cuda")
    for target in (other, whole[1]):
        fill[(1,)](whole[0, :, :2], whole[0, :, 4:6], torch.tensor([target.data_ptr()]).cuda())
    assert whole.sum() == 17


@pytest.mark.parametrize("care", ["record_stream", "a later stream", "wait", "allocate_first"])
def test_a_tensor_may_be_freed_while_a_side_stream_reads_it(care):
    x, side = torch.ones(256).cuda(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        scaled(x)
    if care == "record_stream":
        x.record_stream(side)
    if care == "a later stream":
        (later := torch.cuda.Stream()).wait_stream(side)
        x.record_stream(later)
    if care != "allocate_first":
        del x
    y = torch.empty(256, device="cuda")
    if care == "allocate_first":
        del x
    if care == "wait":
        torch.cuda.current_stream().wait_stream(side)
    y.zero_()
    torch.cuda.synchronize()


def test_pinned_memory_may_be_copied_and_freed_with_no_wait():
    staged = torch.empty(4096, pin_memory=True)
    for n in range(3):
        x = torch.full((4096,), float(n)).pin_memory().cuda(non_blocking=True)
        y = staged.copy_(x, non_blocking=True).cuda(non_blocking=True)
    torch.cuda.current_stream().synchronize()
    assert staged[-1] == y[-1].item() == 2


def _doubled(number):
    return scaled(AT_IMPORT)[number].item()


def test_threads_forks_and_subprocesses():
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(_doubled, range(6))) == [0, 2, 4, 6, 8, 10]
    with multiprocessing.get_context("fork").Pool(2) as forks:
        assert forks.map(_doubled, range(4)) == [0, 2, 4, 6]
    program = "import kernels, torch; print(kernels.scaled(torch.ones(256).cuda()).sum().item())"
    folder = Path(kernels.__file__).parent
    assert subprocess.check_output([sys.executable, "-c", program], cwd=folder) == b"512.0\n"
    assert _doubled(4) == 8


@triton.jit
def first_three(x, y):
    at = tl.arange(0, 4)
    tl.store(y, tl.sum(tl.where(at < 3, tl.load(x + at), 0)))


def test_a_read_past_a_view_may_be_dropped():
    first_three[(1,)](torch.ones(8, device="cuda")[:3], y := torch.empty(1, device="cuda"))
    assert y.item() == 3
