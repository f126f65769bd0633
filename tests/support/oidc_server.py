"""An OpenID Connect issuer for tests: discovery, keys, and the code flow with PKCE.

with OidcServer(host, port) as issuer:
    issuer.token("alice", groups=["admins"])     # a bearer token, without a browser
    issuer.sign_in_as("alice", groups=["admins"])  # who /authorize lets in, without asking
"""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class OidcServer:
    def __init__(self, host="127.0.0.1", port=0, *, client_id="console", algorithm="RS256"):
        self.client_id = client_id
        self.algorithm = algorithm
        self.lifetime = 600
        self.down = False
        self.requests = []  # (path, parameters)
        self._visitor = None
        self._codes = {}
        self._refresh_tokens = {}
        self._server = ThreadingHTTPServer((host, port), _Handler)
        self._server.issuer = self
        self.url = f"http://{host}:{self._server.server_port}"
        self.rotate_key()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def rotate_key(self):
        self.key_id = secrets.token_hex(4)
        if self.algorithm == "ES256":
            self._key = ec.generate_private_key(ec.SECP256R1())
        else:
            self._key = rsa.generate_private_key(65537, 2048)

    def token(self, user, **claims):
        """A claim given as None is left out."""
        now = int(time.time())
        standard = {"iss": self.url, "aud": self.client_id, "sub": user, "iat": now}
        merged = {**standard, "exp": now + self.lifetime, **claims}
        payload = {name: value for name, value in merged.items() if value is not None}
        return jwt.encode(payload, self._key, self.algorithm, {"kid": self.key_id})

    def sign_in_as(self, user, **claims):
        """With None, the issuer answers access_denied."""
        self._visitor = None if user is None else {"user": user, **claims}

    def discovery(self, _):
        return 200, {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "jwks_uri": f"{self.url}/keys",
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [self.algorithm],
            "code_challenge_methods_supported": ["S256"],
        }

    def keys(self, _):
        key = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self._key.public_key(), as_dict=True)
        return 200, {"keys": [{**key, "kid": self.key_id, "use": "sig", "alg": self.algorithm}]}

    def authorize(self, given):
        expected = {"client_id": self.client_id, "response_type": "code", "code_challenge_method": "S256"}
        if not (expected.items() <= given.items() and {"redirect_uri", "code_challenge"} <= given.keys()):
            return 400, {"error": "invalid_request"}
        answer = {"error": "access_denied"}
        if self._visitor:
            answer = {"code": secrets.token_urlsafe(16)}
            self._codes[answer["code"]] = (given, self._visitor)
        return 302, f"{given['redirect_uri']}?{urlencode({**answer, 'state': given.get('state', '')})}"

    def exchange(self, given):
        if given.get("grant_type") == "refresh_token":
            visitor, nonce = self._refresh_tokens.pop(given.get("refresh_token"), None), None
        else:
            asked, visitor = self._codes.pop(given.get("code"), ({}, None))
            digest = hashlib.sha256(given.get("code_verifier", "").encode()).digest()
            proof = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
            if (proof, given.get("redirect_uri")) != (asked.get("code_challenge"), asked.get("redirect_uri")):
                visitor = None
            nonce = asked.get("nonce")
        if not visitor or given.get("client_id") != self.client_id:
            return 400, {"error": "invalid_grant"}
        refresh_token = secrets.token_urlsafe(16)
        self._refresh_tokens[refresh_token] = visitor
        return 200, {
            "token_type": "Bearer",
            "expires_in": self.lifetime,
            "id_token": self.token(**visitor, nonce=nonce),
            "access_token": secrets.token_urlsafe(16),  # opaque, as many issuers make them
            "refresh_token": refresh_token,
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(urlsplit(self.path).query)

    def do_POST(self):
        self._answer(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())

    def _answer(self, form):
        issuer, path, given = self.server.issuer, urlsplit(self.path).path, dict(parse_qsl(form))
        issuer.requests.append((path, given))
        route = {
            ("GET", "/.well-known/openid-configuration"): issuer.discovery,
            ("GET", "/keys"): issuer.keys,
            ("GET", "/authorize"): issuer.authorize,
            ("POST", "/token"): issuer.exchange,
        }.get((self.command, path), lambda _: (404, {}))
        status, reply = (503, {}) if issuer.down else route(given)
        body = b"" if status == 302 else json.dumps(reply).encode()
        self.send_response(status)
        if status == 302:
            self.send_header("Location", reply)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
