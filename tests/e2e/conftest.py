"""Fixtures for the tests that run against the Helm release on a real cluster. `make e2e` installs it."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from hack.demo import github as demo_github
from tests.e2e.harness import install, network
from tests.e2e.harness.release import Release
from tests.support.gateway_users import Users
from tests.support.model_server import ModelServer


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("own" if has_own_release(item) else "shared"))


def has_own_release(item):
    return item.get_closest_marker("own_release") is not None


@pytest.fixture(scope="session")
def host_ip():
    return install.host_ip()


@pytest.fixture(scope="session")
def installed(host_ip):
    with closing(Release(install.NAMESPACE)) as release:
        assert release.get("Deployment", "skillberth-operator"), "no release is installed: run `make e2e`"
        yield release


@pytest.fixture(scope="session")
def addresses(host_ip):
    """They come early and stay, because Chromium aborts its requests when an address changes."""
    with network.addresses():
        yield


@pytest.fixture
def release(installed, addresses):
    """What the test applies or creates through it is deleted afterwards."""
    yield installed
    installed.clean_up()


@pytest.fixture(scope="module")
def module_release(installed):
    """The same, for what a whole module shares."""
    with closing(Release(installed.namespace)) as release:
        yield release
        release.clean_up()


@pytest.fixture
def users(release):
    with Users(release) as made:
        yield made


@pytest.fixture(scope="session")
def authority(installed):
    """A trustme CA that every part of the release trusts."""
    return install.authority(installed)


@pytest.fixture(scope="module")
def listeners(host_ip, addresses):
    """A listening address and port of this machine, by the kind of address."""
    with network.listeners(host_ip) as found:
        yield found


@pytest.fixture
def model(host_ip, request):
    port = install.OWN_MODEL_PORT if has_own_release(request.node) else install.MODEL_PORT
    with ModelServer(host_ip, port) as server:
        yield server


@pytest.fixture(scope="session")
def github(installed):
    """In the profile `github`, which the agent `github` uses, `gh api user` prints the login demo-user."""
    token = demo_github.install(installed.namespace)
    installed.apply("SandboxProfile", "github", keep=True, spec={"integrations": ["demo-gh"]})
    return SimpleNamespace(profile="github", agent="github", integration="demo-gh", token=token)
