import os
import runpy

import torch

ops = runpy.run_path(os.environ["IMPL"])


def test_backward(scale=1.0):
    q, k, v, do = (torch.randn(2, 32, 16, device="cuda") for _ in range(4))
    ds = (do @ v.mT).tril() * scale
    dq, dk = ops["backward"](q, k, v, do, scale)
    torch.testing.assert_close(dq, ds @ k, atol=0.2, rtol=0.01)
    torch.testing.assert_close(dk, ds.mT @ q, atol=0.2, rtol=0.01)
