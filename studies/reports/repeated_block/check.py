import os
import runpy

import torch

ops = runpy.run_path(os.environ["IMPL"])


def test_kept_tokens(starts=(0, 4, 11, 16), rejected=(1, 3, 2)):
    tensors = (torch.tensor(x, dtype=torch.int32, device="cuda") for x in (starts, rejected))
    expected = [i for r, n in enumerate(rejected) for i in range(starts[r], starts[r + 1] - n)]
    assert ops["kept_tokens"](*tensors).tolist() == expected
