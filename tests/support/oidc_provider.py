"""A real authorisation server: npm's `oidc-provider`, with the code and device flows and revocation.

    with OidcProvider([client("app", redirect_uri, secret="s3cret")]) as issuer:
        issuer.account("alice", groups=["admins"])
        back = issuer.sign_in(authorization_url, "alice")  # or `sign_in_there(page, "alice")` in a browser

It keeps to the standard: a refresh token needs the scope offline_access, which the code flow grants only with
prompt=consent, and a rotated refresh token that is used again ends the whole grant.
Its endpoints are /auth, /token, /device/auth, /token/revocation and /jwks. /resource is an API that takes its
access tokens, and answers {"user", "scope"} or 401.
"""

import contextlib
import json
import re
import secrets
import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import jwt
import trustme
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.installed import installed

_SCRIPT = Path(__file__).parent / "oidc-provider" / "server.mjs"

# These are fixed at the start.
_SETUP = {
    "scopes": ["read", "write"],
    "claims": {
        "openid": ["sub"],
        "profile": ["name", "preferred_username"],
        "email": ["email", "email_verified", "hd"],
        "groups": ["groups"],
    },
    "revocation": True,
}
# `configure` changes these at any time.
_BEHAVIOUR = {
    "accounts": {},
    "lifetimes": {},  # seconds for AccessToken, IdToken, RefreshToken, DeviceCode and so on; else 600
    "require_pkce": True,
    "rotate": True,
    "always_refresh": False,  # gives a refresh token without offline_access too
    "down": False,  # answers 503
    "hold": False,  # /token does its work, and keeps back the reply until this is False again
    "discovery": {},  # replaces fields of the discovery document
}


def client(name, *redirect_uris, secret=None, **metadata):
    """Without a secret it is a public client. With one, the server takes it by Basic or in the form."""
    grants = ["refresh_token", "urn:ietf:params:oauth:grant-type:device_code"]
    return {
        "client_id": name,
        "redirect_uris": redirect_uris,
        "grant_types": [*grants, "authorization_code"] if redirect_uris else grants,
        "response_types": ["code"] if redirect_uris else [],
        **({"client_secret": secret} if secret else {"token_endpoint_auth_method": "none"}),
        **metadata,
    }


@dataclass(frozen=True)
class Request:
    path: str
    given: dict
    status: int
    answer: dict | None  # of /token only


class OidcProvider:
    """Pods reach it if `host` is $SKILLBERTH_HOST_IP. With `tls`, True or a CA, `ca_pem` is the CA to trust.

    `name` is the host in its URL, if that is not the address that it listens on.
    """

    def __init__(self, clients=(), host="127.0.0.1", port=0, *, tls=False, name=None, **settings):
        assert settings.keys() <= {*_SETUP, *_BEHAVIOUR}
        self._settings = {**_SETUP, **_BEHAVIOUR, **settings}
        self._settings |= {"clients": clients, "host": host, "port": port, "name": name or host}
        self._settings["key"] = self._new_key()
        self._cleanup = contextlib.ExitStack()
        self.ca_pem, self.trust = None, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls:
            authority = trustme.CA() if tls is True else tls
            both = authority.issue_cert(host, name or host).private_key_and_cert_chain_pem.bytes().decode()
            self._settings["tls"] = {"key": both, "cert": both}
            self.ca_pem = authority.cert_pem.bytes().decode()
            authority.configure_trust(self.trust)

    def __enter__(self):
        command = [installed("nodejs"), _SCRIPT, installed("npm-package", "oidc-provider")]
        # The server ends when its input closes, so it never outlives the tests.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        print(json.dumps(self._settings), file=process.stdin, flush=True)
        self.port = next((int(line.split()[1]) for line in process.stdout if line.startswith("listening")), 0)
        assert self.port, "oidc-provider did not start; its error is on stderr"
        scheme = "https" if self.ca_pem else "http"
        self.url = f"{scheme}://{self._settings['name']}:{self.port}"
        self.http = self._cleanup.enter_context(self._client())
        self.http.base_url = f"{scheme}://{self._settings['host']}:{self.port}"
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def configure(self, **changed):
        """Takes the names in _BEHAVIOUR. New `clients` or a new `key` make it forget every grant."""
        assert changed.keys() <= {*_BEHAVIOUR, "clients", "key"}
        self._settings |= changed
        self._control("settings", changed)

    def reset(self):
        """Undoes `configure`, for tests that share a server."""
        self.configure(**_BEHAVIOUR)

    def account(self, user, **claims):
        """Any name can sign in. This gives one its claims."""
        self.configure(accounts={**self._settings["accounts"], user: claims})

    def expire_device_code(self, code):
        self._control("expire", {"code": code})

    def revoke(self, user):
        """Ends the user's grants, as they would in the provider's own settings."""
        self._control("revoke", {"user": user})

    def rotate_key(self):
        self.configure(key=self._new_key())

    def requests(self, path=None):
        found = [Request(**request) for request in self._control("requests", {})]
        return [request for request in found if path in (None, request.path)]

    def sign_in(self, url, user, *, approve=True):
        """Walks the pages from an authorisation URL, or from a device's verification_uri_complete.

        Returns the URL that the browser would be sent back to, without calling it, or None for a device.
        """
        with self._client() as browser:
            reply = browser.get(url)
            while True:
                if reply.next_request:
                    if not str(reply.next_request.url).startswith(f"{self.url}/"):
                        return str(reply.next_request.url)
                    reply = browser.send(reply.next_request)
                    continue
                assert reply.is_success, reply.text
                if "<form" not in reply.text:
                    return None
                form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reply.text))
                if 'name="login"' in reply.text:
                    form["login"] = user
                if "Allow access" in reply.text and not approve:
                    form["abort"] = "yes"
                action = re.search(r'action="([^"]+)"', reply.text)
                reply = browser.post(action[1] if action else reply.url, data=form)

    def token(self, user, **claims):
        """Signs a token with the server's key, for claims that no flow gives. None leaves a claim out."""
        now = int(time.time())
        merged = {"iss": self.url, "aud": "console", "sub": user, "iat": now, "exp": now + 600, **claims}
        payload = {name: value for name, value in merged.items() if value is not None}
        return jwt.encode(payload, self._key, "RS256", {"kid": self.key_id})

    def _new_key(self):
        self._key, self.key_id = rsa.generate_private_key(65537, 2048), secrets.token_hex(4)
        key = jwt.get_algorithm_by_name("RS256").to_jwk(self._key, as_dict=True)
        del key["key_ops"]
        return {**key, "kid": self.key_id}

    def _client(self):
        return httpx.Client(verify=self.trust, trust_env=False, timeout=30)

    def _control(self, name, body):
        return self.http.post(f"/test/{name}", json=body).raise_for_status().json()


def sign_in_there(page, user, *, approve=True):
    """Answers the server's pages in a Playwright page that shows, or is about to show, the first of them."""
    titles = re.compile("^(Confirm the device|Sign in|Allow access)$")
    heading = page.get_by_role("heading", name=titles)
    if heading.inner_text() == "Confirm the device":
        page.get_by_role("button", name="Continue").click()
        page.get_by_role("heading", name="Confirm the device").wait_for(state="hidden")
    if heading.inner_text() == "Sign in":
        page.get_by_label("Login").fill(user)
        page.get_by_role("button", name="Continue").click()
    page.get_by_role("heading", name="Allow access").wait_for()
    page.get_by_role("button", name="Continue" if approve else "Deny").click()
