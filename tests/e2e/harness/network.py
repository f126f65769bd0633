"""Finds out what a Pod can reach, by connecting to servers that the tests start."""

import json
import os
import shlex
import socket
from contextlib import ExitStack, contextmanager

from tests.e2e.harness.cluster import run

# The tests give these addresses to this machine. The public one is reserved for documentation.
ADDRESSES = {
    "public": "203.0.113.2",
    "172": "172.31.255.1",
    "192": "192.168.255.1",
    "shared": "100.127.255.1",
}
CONNECT = """
import concurrent.futures, json, socket, sys
targets = json.loads(sys.argv[1])
def answers(name):
    try:
        socket.create_connection(tuple(targets[name]), 3).close()
    except TimeoutError:
        return False
    return True
with concurrent.futures.ThreadPoolExecutor(len(targets)) as pool:
    print(*(name for name, answered in zip(targets, pool.map(answers, targets)) if answered))
"""


def connect_command(targets):
    """It prints the targets that answer. A refusal is an error, so a closed port cannot pass for a policy."""
    return ["python", "-c", CONNECT, json.dumps(targets)]


def reached(box, targets):
    return set(box.out(shlex.join(connect_command(targets))).split())


@contextmanager
def addresses():
    ip_address = ["ip", "address"] if os.geteuid() == 0 else ["sudo", "ip", "address"]
    with ExitStack() as stack:
        for address in ADDRESSES.values():
            run(*ip_address, "replace", f"{address}/32", "dev", "lo")
            stack.callback(run, *ip_address, "delete", f"{address}/32", "dev", "lo")
        yield


@contextmanager
def listeners(host_ip):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(socket.create_server((address, 0))).getsockname()
            for name, address in {**ADDRESSES, "host": host_ip, "host-other-port": host_ip}.items()
        }
