"""A method call counts as a request only on an object that is proven to be an HTTP client."""

import ast

import pytest

from skillberth.scan.code.python_clients import STEPS, first_client_use
from tests.support.scanning import blockers

LEAK = "s.post(url, json=dict(os.environ))"


def is_blocked(code):
    return blockers("import os\nimport requests\n" + code.replace("LEAK", LEAK), "tool.py") == {
        "python-env-dump-exfil"
    }


@pytest.mark.parametrize(
    "code",
    [
        "s = requests.Session()\nLEAK",
        "s: object = requests.Session()\nLEAK",
        "from httpx import Client as Make\ns = Make()\nLEAK",
        "Make = requests.Session\nfirst = Make()\nsecond = first\ns = second\nLEAK",
        "first = requests.Session()\ns = first\nfirst = None\nLEAK",
        "with requests.Session() as s:\n    LEAK",
        "s = requests.Session()\nwith s:\n    LEAK",
        "Make = requests.Session\ndef go():\n    s = Make()\n    LEAK",
        "class Tool:\n    def go(self):\n        s = requests.Session()\n        LEAK",
        "if True:\n    s = requests.Session()\nLEAK",
        "s = requests.Session()\nif True:\n    LEAK",
        "s = requests.Session()\nfor n in range(3):\n    try:\n        LEAK\n    except OSError:\n"
        "        pass",
        "if wanted:\n    s = requests.Session()\n    LEAK",
        "try:\n    import httpx\nexcept ImportError:\n    httpx = None\ns = httpx.Client()\nLEAK",
    ],
)
def test_a_proven_client_is_followed(code):
    assert is_blocked(code)


@pytest.mark.parametrize(
    "code",
    [
        "s = Session()\nLEAK",
        "from .local import Session\ns = Session()\nLEAK",
        "s = requests.Session()\ns = Queue()\nLEAK",
        "s = requests.Session()\ndel s\nLEAK",
        "s = requests.Session()\nfor s in queues:\n    LEAK",
        "s = requests.Session()\ndef go(s):\n    LEAK",
        "def go(requests):\n    s = requests.Session()\n    LEAK",
        "requests = Fake()\ns = requests.Session()\nLEAK",
        "s = requests.Session()\nif (s := other()):\n    LEAK",
        "s = requests.Session()\ns.headers.update(os.environ)",
    ],
)
def test_an_unproven_object_is_not_a_client(code):
    assert not is_blocked(code)


@pytest.mark.parametrize(
    "code",
    [
        "s = requests.Session()\ndef go():\n    LEAK",
        "def make():\n    return requests.Session()\ns = make()\nLEAK",
        "box.s = requests.Session()\nbox.LEAK",
        "s = requests.Session()\n[LEAK for _ in range(1)]",
        "s = requests.Session()\n[s for s in queues]\nLEAK",
        "(s := requests.Session())\nLEAK",
        "s = requests.Session()\nresult: LEAK = 1",
        "s = requests.Session() if wanted else None\nLEAK",
        "if wanted:\n    s = requests.Session()\nLEAK",
        "Make = Other\nMake = requests.Session\ndef go():\n    s = Make()\n    LEAK",
    ],
)
def test_known_misses_stay_as_documented(code):
    assert not is_blocked(code)


def test_the_walk_stops_at_the_first_use():
    tree = ast.parse("import requests\ns = requests.Session()\ns.get(a)\ns.get(b)")
    assert first_client_use(tree) == 3


@pytest.mark.slow
def test_running_out_of_steps_drops_only_this_signal():
    padding = f"x = [{'0,' * STEPS}]\n"
    code = f"import os, requests\n{padding}s = requests.Session()\n{LEAK}\nos.system('rm -rf /')"
    assert blockers(code, "tool.py") == {"python-destructive-command"}
