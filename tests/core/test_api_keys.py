import base64
import json
from datetime import UTC, datetime

import pytest

from skillberth import api_keys

KEY = api_keys.new_gateway_key()
STORED = api_keys.StoredKey(
    api_keys.key_id(KEY),
    api_keys.hashed(KEY),
    "Zoë@example.com",
    True,
    ("a",),
    "",
    datetime(2030, 1, 1, tzinfo=UTC),
)


def changed(**fields):
    secret = STORED.to_secret()
    record = json.loads(base64.b64decode(secret["data"]["key.json"])) | fields
    return {**secret, "data": {"key.json": base64.b64encode(json.dumps(record).encode()).decode()}}


def test_a_stored_key_reads_back_and_matches_only_itself():
    assert api_keys.StoredKey.from_secret(STORED.to_secret()) == STORED
    assert STORED.matches(KEY)
    assert not STORED.matches(STORED.sha256)


@pytest.mark.parametrize(
    "secret",
    [
        {**STORED.to_secret(), "data": {}},
        {**STORED.to_secret(), "metadata": {"annotations": {"skillberth.dev/format-version": "2"}}},
        changed(groups="admins"),
        changed(user=None),
        changed(expires="soon"),
        changed(expires="2030-01-01"),
    ],
)
def test_a_damaged_key_opens_nothing(secret):
    assert api_keys.StoredKey.from_secret(secret) is None


def test_only_true_makes_an_admin():
    assert not api_keys.StoredKey.from_secret(changed(admin="false")).admin
