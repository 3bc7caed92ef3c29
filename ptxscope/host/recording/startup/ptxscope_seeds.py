"""Seeds the usual random generators. As a pytest plugin, it does so again before each test, so
that a test's data does not depend on the tests before it. PYTEST_DONT_REWRITE
"""

import os
import sys

SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


def seed(library: str) -> None:
    if seeder := getattr(sys.modules.get(library), SEEDERS[library], None):
        seeder(int(os.environ.get("PTXSCOPE_SEED", 0)))


def seed_all() -> None:
    for library in SEEDERS:
        seed(library)


def pytest_runtest_logstart() -> None:
    seed_all()
