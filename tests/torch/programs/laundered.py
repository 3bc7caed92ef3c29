"""Unwritten elements that pass through PyTorch. Each line that must fault says so."""

import torch
from kernels import scaled


def all_but_last(dtype=torch.float32, size=99, by_kernel=True):
    y = torch.empty(size, dtype=dtype, device="cuda")
    if by_kernel:
        scaled(torch.ones(size - 1, device="cuda"), y=y)
    else:
        y[:-1] = 1
    return y


y, known = all_but_last(), torch.arange(99, device="cuda") < 98
y.nan_to_num().sum().item()  # faults
torch.fmax(y, y[0]).max().item()  # faults
bool((y < 0).any())  # faults
all_but_last(torch.int32).min().item()  # faults
all_but_last(torch.bfloat16).exp().float().nansum().item()  # faults
all_but_last(torch.int8).sum().item()  # faults
all_but_last(torch.int16, by_kernel=False).clone().sum().item()  # faults
all_but_last(torch.bool, 3, by_kernel=False).all().item()  # faults
y.clone().nan_to_num_()[50:].sum().item()  # faults
torch.equal(all_but_last(torch.int64), all_but_last(torch.int64))  # faults

y.nan_to_num()[:-1].sum().item()
(y.nan_to_num() * known).sum().item()
torch.where(known, y + 1, 0).sum().item()
y.masked_fill(~known, 0).sum().item()
y[known].sum().item()
bool((y > 0).any())
y.clone().index_fill_(0, torch.tensor([98], device="cuda"), 0).sum().item()
every = torch.empty(257, dtype=torch.uint8, device="cuda")
for value in range(256):  # some equal the byte that was there
    every[value // 16 * 16 :][:16] = value
every[:256].sum().item()
scaled(every[:256])
print(y), y.cpu()[:-1].sum().item()  # noted

for part in y[:-1], y:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        part.nan_to_num()
    graph.replay()  # noted

scaled(y.nan_to_num())
scaled(all_but_last(torch.uint8, by_kernel=False))
