"""`ptxscope run` on programs that use PyTorch and Triton. They are in programs/."""

import sys
from pathlib import Path

from tests.support import cli

PROGRAMS = Path(__file__).with_name("programs")
PYTEST = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"


def test_a_correct_projects_tests_pass_with_no_fault():
    said = cli("run", "--", *PYTEST, "correct.py", cwd=PROGRAMS).stdout
    assert " passed" in said and "skipped" not in said
