"""Runs in the sandbox, and times one measure on each route to one API. It prints JSON: seconds by route.

usage: python3 http_client.py MEASURE COUNT. The variable ROUTES holds the API's address and the routes.
The routes take turns, so that noise affects them alike.
"""

import http.client
import json
import os
import ssl
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

MIB = 2**20


class Route:
    """A way to the API: directly or through a proxy, trusting one CA or else the sandbox's own."""

    def __init__(self, api, proxy, ca):
        self.api, self.proxy = api, proxy and urlsplit(os.path.expandvars(proxy)).netloc
        self.tls = ssl.create_default_context(cadata=ca)
        self.kept = self.connect()

    def connect(self):
        connection = http.client.HTTPSConnection(self.proxy or self.api, context=self.tls, timeout=120)
        if self.proxy:
            connection.set_tunnel(self.api)
        return connection


def get(connection, path):
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status == 200, (response.status, response.read(1000))
    return response


def kept_alive(route, _):
    before = route.kept.sock
    assert get(route.kept, "/ping").read() == b'{"ok": true}'
    assert route.kept.sock, "the connection was closed"
    assert before in (None, route.kept.sock), "the connection was replaced"


def new_connection(route, _):
    with closing(route.connect()) as connection:
        assert get(connection, "/ping").read() == b'{"ok": true}'


def download(route, mib):
    buffer, size = bytearray(MIB), 0
    with closing(route.connect()) as connection:
        response = get(connection, f"/download?mib={mib}")
        while read := response.readinto(buffer):
            size += read
    assert size == mib * MIB, size


def main(measure, count):
    """For a download, `count` is its size in MiB, and each route is timed once."""
    settings = json.loads(os.environ["ROUTES"])
    routes = {name: Route(settings["api"], **route) for name, route in settings["routes"].items()}
    works = {"kept-alive": kept_alive, "new-connection": new_connection, "download": download}
    work = new_connection if measure == "first-call" else works[measure]
    times = {name: [] for name in routes}
    if measure != "first-call":
        for route in routes.values():
            work(route, 1)  # A proxy makes the host's certificate at the first call.
    for _ in range(1 if work is download else count):
        for name, route in routes.items():
            started = time.perf_counter()
            work(route, count)
            times[name].append(time.perf_counter() - started)
    print(json.dumps(times))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
