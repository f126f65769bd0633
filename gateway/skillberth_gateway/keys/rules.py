"""What a user may store. No error quotes a value, or anything that could be a misplaced one. Pure."""

import re
from collections.abc import Mapping, Sequence

from skillberth.credentials.default_hosts import DEFAULT_HOSTS
from skillberth.credentials.stored_keys import StoredKey
from skillberth.helm_values import GatewayLimits
from skillberth.masking import MOST_LINES, SHORTEST
from skillberth.net.hosts import HTTPS_PORT, Endpoint, literal
from skillberth.package.variables import secret_name_problem
from skillberth_gateway.errors import TooLargeError, TooManyError, UnprocessableError

MOST_RECEIVERS = 16  # hosts or skills of one key
_MOST_BYTES = 768 * 1024  # A user's keys share one Secret, which holds 1 MiB.
# Text that is copied from a page or a file can begin or end with one of these invisible characters.
_INVISIBLE = "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"
_BLANKS = re.compile(rf"[\s{_INVISIBLE}]*")


def check_name(name: str) -> None:
    if problem := secret_name_problem(name):
        raise UnprocessableError(
            f"what you gave as the name {problem}; give the variable that the skill reads"
        )


def checked_value(pasted: str, *, for_hosts: bool, limits: GatewayLimits) -> str:
    """The value without the blanks around it, and with Unix line ends."""
    value = _without_leading_blanks(_without_leading_blanks(pasted)[::-1])[::-1].replace("\r\n", "\n")
    if re.search("[\0\ud800-\udfff]", value):
        raise UnprocessableError("the value must be valid Unicode without NUL; store binary data in base64")
    if len(value.encode()) > limits.secret_bytes:
        raise TooLargeError(f"a key can have {limits.secret_bytes:,} bytes at most; check what you pasted")
    if len(value) < SHORTEST:
        raise UnprocessableError(f"a key needs at least {SHORTEST} characters; check what you pasted")
    if for_hosts and not value.isprintable():
        raise UnprocessableError(
            "the value has a line break or an invisible character inside, which no HTTP header can carry;"
            " copy it again, or store it for skills instead of hosts"
        )
    return value


def chosen_hosts(name: str, given: Sequence[str], earlier: StoredKey | None) -> tuple[str, ...]:
    """A new value keeps its key's hosts, so that one for a private endpoint never goes to the default."""
    hosts = tuple(dict.fromkeys(map(_host, given))) or (earlier and earlier.hosts) or DEFAULT_HOSTS.get(name)
    if not hosts:
        raise UnprocessableError(
            "this key has no default hosts; name the hosts that may get it, or the skills that may read it"
        )
    return hosts


def check_room(key: StoredKey, stored: Mapping[str, StoredKey], limits: GatewayLimits) -> None:
    if key.name not in stored and len(stored) >= limits.secrets:
        raise TooManyError(f"you can store {limits.secrets} keys at most; delete one first")
    values = [each.value for each in {**stored, key.name: key}.values()]
    if sum(len(value.splitlines()) for value in values if "\n" in value) > MOST_LINES:
        raise TooLargeError(f"your keys would have over {MOST_LINES} lines; store long files in base64")
    if sum(len(value.encode()) for value in values) > _MOST_BYTES:
        raise TooLargeError(f"your keys would take over {_MOST_BYTES:,} bytes; delete one first")


def _without_leading_blanks(text: str) -> str:
    return _BLANKS.sub("", text, count=1)


def _host(given: str) -> str:
    text = given.strip()
    wildcard = "*." if text.startswith("*.") else ""
    try:
        endpoint = Endpoint.parse(text.removeprefix("*."), HTTPS_PORT)
    except ValueError:
        raise UnprocessableError(
            "write each host as a name, *.suffix or an address, with :port if that is not 443,"
            " and no scheme or path"
        ) from None
    if wildcard and ("." not in endpoint.host or literal(endpoint.host)):
        raise UnprocessableError("put *. only before a domain of the key's provider, as in *.example.com")
    return wildcard + str(endpoint).removesuffix(f":{HTTPS_PORT}")
