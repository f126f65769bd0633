import pytest

from tests.support.keeper_pod import KeeperPod


@pytest.fixture(scope="session")
def pod():
    """Shared by the tests that leave keeper and runner as they found them."""
    inherited = {"OPENAI_API_KEY": "platform", "database_url": "platform", "PLAIN": "kept"}
    with KeeperPod() as pod:
        yield pod.serve(SKILLBERTH_PATH="/shims", **inherited)


@pytest.fixture
def own_pod():
    with KeeperPod(brokers=["gh", "rclone"]) as pod:
        yield pod
