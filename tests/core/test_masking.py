import base64
import json
import random
import textwrap
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest

from skillberth.masking import MASK, StreamMasker, mask

SECRET = 'k3y/with+odd "chars" <&> é?~~>>>'
TOKEN = "ghp_" + "Zq81LmXo" * 5


def streamed(data, values, cuts):
    masker = StreamMasker(values)
    edges = [0, *sorted(cuts), len(data)]
    return b"".join(masker.feed(data[a:b]) for a, b in pairwise(edges)) + masker.flush()


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        SECRET.encode().hex(),
        SECRET.encode().hex().upper(),
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        base64.b64encode(SECRET.encode()).decode().rstrip("="),
        base64.urlsafe_b64encode(SECRET.encode()).decode().rstrip("="),
    ],
)
def test_a_value_is_masked_in_each_encoding(form):
    assert mask(f"before {form} after", [SECRET]) == f"before {MASK} after"


@pytest.mark.parametrize("before", range(60))
def test_base64_is_masked_at_every_alignment_and_across_wrapped_lines(before):
    wrapped = base64.encodebytes(b"." * before + TOKEN.encode() + b"\nNEXT=1\n").decode()
    masked = mask(wrapped, [TOKEN])
    assert masked.count(MASK) == 1
    assert len(masked) - len(MASK) <= len(wrapped) - len(TOKEN) * 4 // 3 + 2


def test_wrapped_hex_with_windows_line_ends_is_masked():
    assert mask("\r\n".join(textwrap.wrap(TOKEN.encode().hex(), 60)), [TOKEN]) == MASK


def test_overlapping_values_leave_no_part_of_either():
    assert mask("<abcdefgh>", ["abcdef", "cdefgh"]) == f"<{MASK}>"


def test_a_value_saved_with_a_line_end_is_masked_without_it():
    assert mask(f"{TOKEN}!", [TOKEN + "\n"]) == f"{MASK}!"


def test_empty_and_tiny_values_leave_text_alone():
    assert mask("a 1 b \ud800", ["", " ", "1"]) == "a 1 b \ud800"


def test_a_finished_line_is_not_held_back():
    masker = StreamMasker([TOKEN])
    assert masker.feed(b"loading\n") == b"loading\n"
    assert masker.feed(b"token ghp_Z") == b"token "
    assert masker.flush() == b"ghp_Z"


@pytest.mark.parametrize("seed", range(4))
def test_cutting_a_stream_anywhere_changes_nothing_and_leaks_nothing(seed):
    chance = random.Random(seed)
    for _ in range(40):
        values = ["".join(chance.choices("ab/+é", k=chance.randint(4, 50))) for _ in range(2)]
        parts = []
        for _ in range(8):
            raw = chance.choice(values).encode()
            noise = chance.randbytes(chance.randint(0, 70))
            wrapped = base64.encodebytes(noise + raw).replace(b"\n", chance.choice([b"\n", b"\r\n"]))
            parts.append(chance.choice([raw, raw[:-1], raw.hex().encode(), noise, wrapped]))
        data = b"".join(parts)
        whole = streamed(data, values, [])
        cuts = chance.sample(range(len(data)), min(len(data), chance.choice([1, 5, 60])))
        assert streamed(data, values, cuts) == whole
        for value in values:
            assert value.encode() not in whole
            assert value.encode().hex().encode() not in whole


def test_binary_data_without_a_secret_passes_byte_for_byte():
    data = random.Random(1).randbytes(200_000)
    assert streamed(data, [TOKEN, SECRET], range(0, len(data), 7001)) == data
