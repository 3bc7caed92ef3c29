import torch
from norm import rms_norm


def test_rms_norm():
    x = torch.randn(4, 100, device="cuda")
    torch.testing.assert_close(rms_norm(x), torch.rms_norm(x, [100], eps=1e-6))
