"""The samples in the manual that need PyTorch."""

import pytest

from tests import samples


@pytest.mark.parametrize("page", samples.NEED_PYTORCH, ids=lambda page: page.stem)
def test_samples(page, tmp_path):
    samples.check(page, tmp_path)
