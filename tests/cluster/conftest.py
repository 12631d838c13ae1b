import pytest

from tests.cluster.slurm import obstacle, running_cluster


@pytest.fixture(scope="session")
def _cluster():
    if reason := obstacle():
        pytest.skip(f"no Slurm cluster: {reason}")
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(_cluster):
    """Runs a command on the login node of an empty cluster."""
    yield _cluster
    _cluster.drain()
