import pytest
import wandb

from tests.tracking.records import sealed
from tests.tracking.standin import serving


@pytest.fixture(autouse=True)
def service(tmp_path, monkeypatch):
    """Whatever a test does, the client can only talk to this."""
    with serving() as service:
        for name, value in sealed(tmp_path, service.url).items():
            monkeypatch.setenv(name, value)
        yield service
        wandb.teardown()  # its helper process keeps the address that it started with
