"""Scales eight tensors of which some element was never written."""

import torch
from kernels import scaled

ones = torch.ones(256, device="cuda")
scaled(torch.empty(256).cuda())
scaled(torch.empty_strided((256,), (1,), device="cuda"))
scaled(ones.new_empty(16, 16).t().contiguous())
for dtype in (torch.bfloat16, torch.float64, torch.int8):
    scaled(torch.empty_like(ones, dtype=dtype), 2)

by_pytorch, by_kernel = torch.empty_like(ones), torch.empty_like(ones)
by_pytorch[:255] = 1
scaled(by_pytorch)
scaled(ones[:255], y=by_kernel)
scaled(by_kernel)
