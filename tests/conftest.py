import array_api_strict
import pytest
from distributed import Client, LocalCluster

from widemargin.backends.gpu.device import Device


@pytest.fixture(scope="session")
def local_cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster):
    """Open for one test only, since a search uses any client that is open."""
    with Client(local_cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def device():
    """Stands in for a GPU: its arrays allow nothing beyond the standard, and refuse to become NumPy arrays."""
    return Device(array_api_strict, array_api_strict.Device("device1"))
