"""`make quick` leaves no package out."""

import pytest

from tests.support import ROOT


@pytest.mark.quick
def test_every_package_has_a_quick_test():
    packages = {each.parent.name for each in (ROOT / "ptxscope").glob("*/__init__.py")}
    tests = (ROOT / "tests").glob("*/test_*.py")
    covered = {each.parent.name for each in tests if "pytest.mark.quick" in each.read_text()}
    assert packages - covered == {"results"}  # plain types, which every other test builds
