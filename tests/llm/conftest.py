import pytest

from complab.llm import sandbox


@pytest.fixture(scope="session")
def bubblewrap():
    """Skips a test that runs programs, on a machine without a working sandbox."""
    if problem := sandbox._why_unusable():
        pytest.skip(f"bubblewrap {problem}")
