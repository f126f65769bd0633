import base64
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from skillberth import protocol, tls
from skillberth.errors import SkillberthError
from skillberth_operator.pki import Authority

KEEPER = protocol.keeper_name("pod-a")


@pytest.fixture
def authority():
    return Authority.generate()


@pytest.fixture
def mount(tmp_path):
    def write(authority, subject, folder=None):
        path = tmp_path / (folder or subject)
        path.mkdir(exist_ok=True)
        for name, value in authority.secret("x", subject)["data"].items():
            (path / name).write_bytes(base64.b64decode(value))
        return path

    return write


def handshake(client, server, name=KEEPER):
    """Gives the client's common name as the server sees it."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    serving = server.context().wrap_bio(up, down, server_side=True)
    dialing = client.context().wrap_bio(down, up, server_hostname=name)
    for end in (dialing, serving, dialing, serving):
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return serving.getpeercert()["subject"][0][0][1]


def test_a_service_reaches_the_keeper_that_it_names_and_no_other(authority, mount):
    operator = tls.Identity(mount(authority, protocol.OPERATOR))
    keeper = tls.Identity(mount(authority, KEEPER), server=True)
    assert handshake(operator, keeper) == protocol.OPERATOR
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(operator, keeper, protocol.keeper_name("pod-b"))


def test_a_keepers_certificate_cannot_dial_another_keeper(authority, mount):
    neighbour = tls.Identity(mount(authority, protocol.keeper_name("pod-b")))
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        handshake(neighbour, tls.Identity(mount(authority, KEEPER), server=True))


def test_renewed_files_are_taken_up_without_a_restart(authority, mount):
    keeper = tls.Identity(mount(authority, KEEPER), server=True)
    successor = Authority.generate()
    operator = tls.Identity(mount(successor, protocol.OPERATOR))
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(operator, keeper)

    mount(successor, KEEPER)
    keeper.reload()

    assert handshake(operator, keeper) == protocol.OPERATOR


@pytest.mark.parametrize("key_type", [trustme.KeyType.RSA, trustme.KeyType.ECDSA])
def test_an_admins_own_intermediate_ca_works(mount, key_type):
    own = trustme.CA().create_child_ca(key_type=key_type)
    given = Authority.load(own.cert_pem.bytes(), own.private_key_pem.bytes())
    keeper = tls.Identity(mount(given, KEEPER), server=True)
    assert handshake(tls.Identity(mount(given, protocol.PROVISIONER)), keeper) == protocol.PROVISIONER


def test_a_ca_that_cannot_sign_is_refused_with_the_reason():
    leaf = trustme.CA().issue_cert("example.com")
    with pytest.raises(SkillberthError, match="must be a CA certificate"):
        Authority.load(leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes())
    with pytest.raises(SkillberthError, match="PEM"):
        Authority.load(b"", b"")


def test_a_certificate_is_due_near_its_end_when_broken_or_under_a_new_ca(authority):
    data, now = authority.secret("x", KEEPER)["data"], datetime.now(UTC)
    assert not authority.is_due(data, now + timedelta(days=59))
    assert authority.is_due(data, now + timedelta(days=61))
    assert authority.is_due({**data, "tls.crt": "AAAA"}, now)
    assert Authority.generate().is_due(data, now)
