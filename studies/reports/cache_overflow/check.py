import os
import runpy

import torch

ops = runpy.run_path(os.environ["IMPL"])


def test_step():
    x, weights, states = (torch.randn(n, 256, device="cuda") for n in (3, 2, 10))
    slots = torch.tensor([7, 0, 4], dtype=torch.int32, device="cuda")
    expected = states[slots] * weights[0] + x * weights[1]
    torch.testing.assert_close(ops["step"](x, weights, states, slots), expected)
    torch.testing.assert_close(states[slots], x)
