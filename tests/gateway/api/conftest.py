import pytest

from tests.support.gateway_server import gateway
from tests.support.model_server import ModelServer
from tests.support.postgres_server import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def storage(request, tmp_path):
    """SQLite, unless the test is parametrized with "postgres"."""
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return tmp_path


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def served(storage, model):
    async with gateway(storage, model.url) as running:
        yield running


@pytest.fixture
def alice(served):
    return served.sdk("alice")
