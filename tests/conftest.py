import os

import pytest

from ptxscope.emulator import native
from tests.gpu.standin.build import DRIVER, PYCUDA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for the run, shared by its workers, and never the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["PTXSCOPE_CACHE"] = str(shared / "cache")


@pytest.fixture(scope="session", autouse=True)
def tools_without_sanitizers():
    """`make test-sanitizers` preloads their runtime, which only this process needs."""
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        native.library()
        del os.environ["LD_PRELOAD"], os.environ["PTXSCOPE_CORE"]


@pytest.fixture(scope="session")
def standin():
    """The environment in which ptxscope finds the real PyCUDA and the stand-in driver."""
    assert DRIVER.exists() and PYCUDA.exists(), "run `make test` once to build the stand-in"
    return {"LD_LIBRARY_PATH": str(DRIVER.parent), "PYTHONPATH": str(PYCUDA)}


@pytest.fixture
def one_part(monkeypatch):
    """For a program of many changes, of which a test runs one. The others' would all be gaps."""
    monkeypatch.setattr("ptxscope.review.host_edits.find", lambda *_: ())
