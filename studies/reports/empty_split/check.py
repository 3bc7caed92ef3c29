import os
import runpy

import torch

ops = runpy.run_path(os.environ["IMPL"])


def test_decode(lengths=(128, 100)):
    q, k, v = (torch.randn(2, *shape, 32, device="cuda") for shape in ((), (128,), (128,)))
    y = ops["decode"](q, k, v, torch.tensor(lengths, dtype=torch.int32, device="cuda"))
    for r, n in enumerate(lengths):
        expected = (k[r, :n] @ q[r]).softmax(0) @ v[r, :n]
        torch.testing.assert_close(y[r], expected, atol=1e-4, rtol=1e-4)
