"""A secret to pass through the product, and a search for it that shares no code with the masking."""

import base64
from urllib.parse import quote

CANARY = "Zq7/vK+m3=Wd9&Tb2xLp8Rj5"

# Prints $TIDE_KEY in the four forms that `traces_of` knows.
PRINT_ENCODED = (
    'python3 -c \'import base64, os, urllib.parse as u; v = os.environ["TIDE_KEY"]; '
    'print(v, base64.b64encode(b"user:" + v.encode()).decode(), v.encode().hex(), u.quote(v, safe=""), '
    "sep=chr(10))'"
)


def traces_of(text, secret=CANARY):
    """The forms in which the text holds the secret. Half of the plain value counts."""
    raw, half = secret.encode(), len(secret) // 2
    shifted = [base64.b64encode(bytes(offset) + raw).decode()[4:-4] for offset in range(3)]
    forms = {
        "plain": [secret[:half], secret[half:]],
        "base64": shifted + [form.replace("+", "-").replace("/", "_") for form in shifted],
        "hex": [raw.hex(), raw.hex().upper()],
        "url": [quote(secret, safe="")],
    }
    return [name for name, variants in forms.items() if any(variant in text for variant in variants)]
