import pytest

from tests.support import ROOT


@pytest.fixture(scope="session")
def standin(standin):
    """The worker ignores its working folder, and must still import the checkout under test."""
    return standin | {"PYTHONPATH": f"{standin['PYTHONPATH']}:{ROOT}"}
