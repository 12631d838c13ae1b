import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Test models are tiny, and tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def subnormal_floats():
    """Training turns them off for its process, and hypothesis then refuses to draw floats."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def reference_data():
    """Published samples and results. They are not ours to ship, so a bare clone skips these tests."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("the published reference data is not beside this checkout")
    return REFERENCE_DATA


@pytest.fixture
def run_of(tmp_path):
    """Starts a tiny run on PEN and its sub-tasks, under further settings."""
    from tests.specs import spec_of, start_run  # torch is slow to import

    return lambda settings: start_run(
        spec_of(settings, family="pen", arms={"mixed": {"subtasks": 10}}), tmp_path
    )
