import pytest

from tests.support.broker import granted, make_rig


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    rig = make_rig(tmp_path_factory.mktemp("b"))
    yield rig
    rig.close()


@pytest.fixture
def rig(shared, tmp_path):
    shared.cwd = tmp_path
    shared.give(granted())
    return shared


@pytest.fixture
def fresh(tmp_path_factory):
    rig = make_rig(tmp_path_factory.mktemp("b"))
    yield rig
    rig.close()
