"""Checks a request, and says which headers go on to the server and back to the client. Pure."""

import base64
import binascii
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote_plus

import h11

from skillberth.net.hosts import HTTPS_PORT, Endpoint
from skillberth.net.http1 import Headers
from skillberth.protocol import PLACEHOLDER_PREFIX, HttpAuth
from skillberth_broker.approvals import visible
from skillberth_broker.policy.requests import normalise
from skillberth_broker.policy.verdicts import Refused, RefusedError

_HTTP_PORT = 80
# These concern one connection only, so a proxy does not pass them on.
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"expect", b"alt-svc"),
    *(b"proxy-authorization", b"proxy-authenticate", b"proxy-connection", b"http2-settings"),
}
_AS_HYPHENS = bytes.maketrans(b"_.", b"--")
_FRAMING = {b"host", b"content-length", b"transfer-encoding"}
_HOST_OVERRIDES = {b"x-forwarded-host", b"x-original-host", b"x-host", b"x-http-host-override", b"forwarded"}
# With these, frameworks act on another method, path or host than the one that the rules saw.
_OVERRIDES = {
    *(b"x-http-method-override", b"x-http-method", b"x-method-override"),
    *(b"x-original-method", b"x-original-url", b"x-original-uri", b"x-rewrite-url"),
    *(b"x-forwarded-method", b"x-forwarded-uri", b"x-forwarded-prefix"),
    *_HOST_OVERRIDES,
}
_OVERRIDE_PARAMETERS = {"_method", "_httpmethod", "$httpmethod", "x-http-method-override"}
_CREDENTIAL_HEADER = re.compile(
    rb"authorization|authentication|cookie|(.*-)?(api-?key|api-token|(auth|subscription)-key)"
    rb"|(.*-)?(auth|access|private|job|session|security)-token"
)
_CREDENTIAL_PARAMETERS = {"access_token", "oauth_token", "private_token", "api_key", "apikey", "api_token"}
PLACEHOLDER = re.compile(re.escape(PLACEHOLDER_PREFIX).encode() + rb"(\w+)")
_VARIABLE = re.compile(r"\$\((\w+)\)")
_ROUTINE_HEADERS = {b"host", b"user-agent", b"accept-encoding", b"content-length", b"transfer-encoding"}


@dataclass(frozen=True)
class Request:
    """A request without its body, and without the headers that concern only the client's connection."""

    method: str
    destination: Endpoint
    path: str
    query: str | None
    headers: Headers
    websocket: bool

    @property
    def has_body(self) -> bool:
        return header(self.headers, b"transfer-encoding") is not None or bool(self.length)

    @property
    def length(self) -> int:
        return int(header(self.headers, b"content-length") or 0)

    @property
    def target(self) -> str:
        return self.path if self.query is None else f"{self.path}?{self.query}"

    def to_event(self, origin: str = "", extra: Headers | None = None) -> h11.Request:
        upgrade = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")] if self.websocket else []
        headers = [*self.headers, *upgrade, *(extra or ())]
        return h11.Request(
            method=self.method, target=(origin + self.target).encode("latin-1"), headers=headers
        )


def header(headers: Headers, name: bytes) -> bytes | None:
    return next((value for key, value in headers if key.lower() == name), None)


def basic_login(value: bytes) -> bytes:
    """The `user:password` in a header's value, or nothing if that is no Basic authentication."""
    try:
        return base64.b64decode(value[6:]) if value[:6].lower() == b"basic " else b""
    except binascii.Error:
        return b""


def plain_address(event: h11.Request) -> tuple[Endpoint, str]:
    """The destination and the target of a request for an http:// address, which a proxy is sent in full."""
    found = re.fullmatch(r"(?i:http)://([^/?#]*)(.*)", event.target.decode("latin-1"))
    if not found:
        raise _malformed("This port is a proxy. Send CONNECT, or a request for an http:// address.")
    return endpoint(found[1], _HTTP_PORT), found[2] if found[2].startswith("/") else f"/{found[2]}"


def plain_request(event: h11.Request, destination: Endpoint, target: str, *, any_host: bool) -> Request:
    """With `any_host`, the Host header may name another site at the destination, and is passed on."""
    request = _request(event, destination, target, _HTTP_PORT, any_host=any_host)
    refuse_placeholders(request, ())
    return request


def opened_request(event: h11.Request, destination: Endpoint) -> Request:
    """Reads a request inside TLS, to a host whose replies are masked."""
    request = _request(event, destination, event.target.decode("latin-1"), HTTPS_PORT)
    # A compressed reply would hide a credential that it repeats.
    headers = _without(request.headers, {b"accept-encoding", b"sec-websocket-extensions"})
    return replace(request, headers=[*headers, (b"Accept-Encoding", b"identity")])


def inspected_request(event: h11.Request, destination: Endpoint) -> Request:
    """Reads a request inside a connection to an Integration's host. Rules can be applied to the result."""
    request = opened_request(event, destination)
    overrides = [name.decode() for name, _ in request.headers if _canonical(name) in _OVERRIDES]
    # Some servers also take a semicolon for the end of a parameter.
    parameters = map(_parameter_name, re.split("[&;]", request.query or ""))
    if overrides := overrides + [name for name in parameters if name in _OVERRIDE_PARAMETERS]:
        raise _malformed(f"Leave out {overrides[0]}. It could change what the request means to the server.")
    return replace(request, path=normalise(request.path))


def refuse_other_hosts(request: Request) -> None:
    """Refuses the ways in which a request could name another host than its connection does."""
    if not request.path.startswith("/"):
        raise _malformed("Send a path that begins with /, and not a whole address.")
    for name, _ in request.headers:
        if _canonical(name) in _HOST_OVERRIDES:
            raise _malformed(f"Leave out {name.decode()}. It could lead the key to another host.")


def endpoint(text: str, default_port: int) -> Endpoint:
    try:
        return Endpoint.parse(text, default_port)
    except ValueError as error:
        raise _malformed(f"The request names no valid host: {error}.") from None


def placeholders(request: Request) -> set[str]:
    """The variables whose placeholders stand in the target or a header."""
    return {name.decode() for text in _texts(request) for name in PLACEHOLDER.findall(text)}


def refuse_placeholders(request: Request, expected: Collection[str]) -> None:
    """A placeholder that goes anywhere else is a mistake, which the server would report far less clearly."""
    if unexpected := placeholders(request).difference(expected):
        message = (
            f"{min(unexpected)} is not for {request.destination}. A credential goes only over HTTPS, to the "
            "hosts of its Integration. A stored key goes to the hosts that its user named, unless an "
            "Integration has them."
        )
        raise RefusedError(Refused("MisplacedCredential", message))


def without_credentials(request: Request, auth: HttpAuth) -> Request:
    """A key of the caller's own would let it store the user's data in somebody else's account."""
    own_header = _canonical(auth.get("header", "").encode())
    headers = [
        (name, value)
        for name, value in request.headers
        if _canonical(name) != own_header and not _CREDENTIAL_HEADER.fullmatch(_canonical(name))
    ]
    dropped = _CREDENTIAL_PARAMETERS | ({_canonical_parameter(auth["query"])} if "query" in auth else set())
    kept = [part for part in (request.query or "").split("&") if _parameter_name(part) not in dropped]
    return replace(request, headers=headers, query="&".join(kept) or None)


def with_credential(request: Request, auth: HttpAuth, variables: Mapping[str, str]) -> Request:
    def filled(template: str) -> str:
        return _VARIABLE.sub(lambda found: variables[found[1]].strip(), template)

    if "query" in auth:
        parameter = f"{quote(auth['query'], safe='')}={quote(filled(auth['value']), safe='')}"
        return replace(request, query="&".join(filter(None, (request.query, parameter))))
    if "basic" in auth:
        login = f"{filled(auth['basic']['username'])}:{filled(auth['basic']['password'])}"
        name, value = "Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"
    else:
        name, value = auth["header"], filled(auth["value"])
    if not value.isprintable():
        message = "The credential holds a line break or a control character, so it has to be stored again."
        raise RefusedError(Refused("Unavailable", message))
    return replace(request, headers=[*request.headers, (name.encode(), value.encode())])


def describe(request: Request) -> str:
    """What a user is shown of a request that waits for approval. The body follows it."""
    origin = str(request.destination).removesuffix(f":{HTTPS_PORT}")
    lines = [f"{request.method} https://{origin}{request.target}"]
    lines += ["It opens a WebSocket, whose messages need no further approval."] if request.websocket else []
    shown = _without(request.headers, _ROUTINE_HEADERS)
    lines += [f"{name.decode()}: {value.decode(errors='backslashreplace')}" for name, value in shown]
    return "\n".join(map(visible, lines))


def reply_headers(
    reply: h11.Response | h11.InformationalResponse, dropped: Collection[bytes] = ()
) -> Headers:
    headers = _end_to_end(reply.headers.raw_items())
    if header(headers, b"transfer-encoding"):
        headers = _without(headers, {b"content-length"})
    return _without(headers, dropped)


def _request(
    event: h11.Request, destination: Endpoint, target: str, default_port: int, *, any_host: bool = False
) -> Request:
    raw = event.headers.raw_items()
    if header(raw, b"transfer-encoding") and (header(raw, b"content-length") or event.http_version != b"1.1"):
        raise _malformed("Send either Content-Length or, with HTTP/1.1, Transfer-Encoding.")
    if any(_canonical(name) in _FRAMING and name.lower() not in _FRAMING for name, _ in raw):
        raise _malformed("Spell Content-Length and Transfer-Encoding with a hyphen.")
    host = header(raw, b"host")
    if host and not any_host and endpoint(host.decode("latin-1"), default_port) != destination:
        raise RefusedError(
            Refused("Host", f"The Host header must name {destination}, as the connection does.")
        )
    path, mark, query = target.partition("?")
    if "#" in query:
        raise _malformed("A query must hold no #. Write it as %23.")
    if not (host and any_host):
        host = str(destination).removesuffix(f":{default_port}").encode()
    headers = [(b"Host", host), *_without(_end_to_end(raw), {b"host"})]
    websocket = event.method == b"GET" and (header(raw, b"upgrade") or b"").lower() == b"websocket"
    return Request(event.method.decode(), destination, path, query if mark else None, headers, websocket)


def _end_to_end(headers: Headers) -> Headers:
    listed = {
        token.strip().lower()
        for name, value in headers
        if name.lower() == b"connection"
        for token in value.split(b",")
    }
    return _without(headers, _HOP_BY_HOP | (listed - _FRAMING))


def _without(headers: Headers, names: Collection[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def _canonical(name: bytes) -> bytes:
    """Servers that follow CGI cannot tell an underscore or a dot in a header's name from a hyphen."""
    return name.lower().translate(_AS_HYPHENS)


def _parameter_name(parameter: str) -> str:
    return _canonical_parameter(unquote_plus(parameter.partition("=")[0]))


def _canonical_parameter(name: str) -> str:
    """PHP reads a dot in a parameter's name as an underscore, and ends the name at a NUL."""
    return name.partition("\0")[0].strip().lower().replace(".", "_")


def _texts(request: Request) -> Iterator[bytes]:
    yield request.target.encode("latin-1")
    for _, value in request.headers:
        yield value
        yield basic_login(value)


def _malformed(message: str) -> RefusedError:
    return RefusedError(Refused("Malformed", message))
