"""The sandbox can replace the shim, and then sees where the broker cuts output and files."""

import socket

import pytest

from skillberth_broker.shim import shim
from tests.support.broker import TOKEN


def frames(rig, script):
    body = f"do\0{script}\0".encode()
    seen = []
    with socket.create_connection(("127.0.0.1", rig.port), timeout=20) as connection:
        connection.sendall(
            f"POST {shim.PATH} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        assert connection.recv(len(shim.ACCEPTED), socket.MSG_WAITALL) == shim.ACCEPTED
        while (frame := shim.read_frame(connection))[0] != shim.EXIT:
            kind, payload = frame
            if kind == shim.LOOK_UP:
                absent = (shim.IS_NEW + bytes(16)) * len(payload.split(b"\0") if payload else ())
                connection.sendall(shim.frame(shim.FOUND, absent))
            elif kind in (shim.STDOUT, shim.STDERR, shim.DATA):
                seen.append((kind, len(payload)))
    return seen


@pytest.mark.parametrize(
    "script",
    [
        "printf 'ab {}'",
        "printf 'ab\\n{}' >&2",
        "printf 'ab {}' > out",
        "(head -c 65527 /dev/zero; printf '{} and more') > out",
    ],
)
def test_right_and_wrong_prefixes_of_the_credential_give_the_same_frames(rig, script):
    right, wrong = (frames(rig, script.format(guess)) for guess in (TOKEN[:9], TOKEN[:8] + "x"))
    assert right == wrong
    assert sum(size for _, size in right) >= 12
