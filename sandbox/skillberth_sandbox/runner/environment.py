"""The variables that commands inherit, and a home in which packages install without root."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Mapping

_SECRET_WORDS = ("KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL", "DSN")
_SECRET_NAMES = {
    *("DATABASE_URL", "DATABASE_URI", "REDIS_URL", "MONGODB_URI", "MONGO_URL", "AMQP_URL", "RABBITMQ_URL"),
    *("POSTGRES_URL", "POSTGRESQL_URL", "MYSQL_URL", "CLICKHOUSE_URL", "CONNECTION_STRING", "CONN_STR"),
    *("GH_PAT", "GITHUB_PAT", "MYSQL_PWD", "REDISCLI_AUTH", "REDIS_AUTH", "PGSERVICEFILE"),
}
_SYSTEM_CERTIFICATES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
)
# These name the install's caBundle, and the authority with which the http-broker signs.
_ADDED_AUTHORITIES = ("SKILLBERTH_CA_BUNDLE", "SKILLBERTH_POD_CA")
_PYTHON_HOOK = os.path.join(os.path.dirname(__file__), "preparing", "python_hook.py")
_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")


def scrub(inherited: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in inherited.items()
        if name.upper() not in _SECRET_NAMES and not any(word in name.upper() for word in _SECRET_WORDS)
    }


def for_commands(inherited: Mapping[str, str]) -> dict[str, str]:
    env = scrub(inherited)
    home = env.setdefault("HOME", "/home/sandbox")
    shims = env.pop("SKILLBERTH_PATH", "")
    env["PATH"] = _search_path(shims, f"{home}/.venv/bin", f"{home}/.local/bin", env.get("PATH", os.defpath))
    env["NODE_PATH"] = _search_path(
        f"{home}/.local/lib/node_modules", env.get("NODE_PATH", ""), "/usr/local/lib/node_modules"
    )
    if "NPM_CONFIG_PREFIX" not in env:
        env.setdefault("npm_config_prefix", f"{home}/.local")
    env.setdefault("npm_config_update_notifier", "false")
    env.setdefault("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    env.setdefault("PYTHONUNBUFFERED", "1")  # Otherwise a script that is killed shows no output.
    env.setdefault("LANG", "C.UTF-8")
    env.setdefault("USER", "sandbox")
    if env.get("PIP_INDEX_URL", "").startswith("http://"):  # Otherwise pip ignores this mirror.
        env.setdefault("PIP_TRUSTED_HOST", env["PIP_INDEX_URL"].split("/")[2].rpartition("@")[2])
    if any(map(env.get, _PROXY_VARIABLES)):
        env.setdefault("NODE_USE_ENV_PROXY", "1")  # Otherwise Node's `fetch` ignores the proxy.
    return env


def make_virtual_environment(home: str) -> None:
    """Makes a writable environment that sees the image's packages. The venv module would take seconds."""
    root = f"{home}/.venv"
    if os.path.exists(f"{root}/pyvenv.cfg"):
        return
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    packages = f"lib/{python}/site-packages"
    interpreter = os.path.realpath(sys.executable)
    os.makedirs(f"{root}/{packages}", exist_ok=True)
    os.makedirs(f"{root}/bin", exist_ok=True)
    links = {"lib64": "lib", **{f"bin/{name}": interpreter for name in ("python", "python3", python)}}
    for link, target in links.items():
        with contextlib.suppress(FileExistsError):  # An earlier runner may have stopped halfway.
            os.symlink(target, f"{root}/{link}")
    for name in ("pip", "pip3"):
        _write(f"{root}/bin/{name}", f'#!/bin/sh\nexec "{root}/bin/python" -m pip "$@"\n', 0o755)
    image_prefix = os.path.dirname(os.path.dirname(sys.executable))
    if os.path.exists(f"{image_prefix}/pyvenv.cfg"):  # One environment does not see another's packages.
        image_packages = f"{image_prefix}/{packages}"
        _write(f"{root}/{packages}/image.pth", f"import site; site.addsitedir({image_packages!r})\n")
    shutil.copyfile(_PYTHON_HOOK, f"{root}/{packages}/_skillberth_packages.py")
    activate = (
        'import os; "SKILLBERTH_PYTHON_PACKAGES" in os.environ and __import__("_skillberth_packages")\n'
    )
    _write(f"{root}/{packages}/skillberth.pth", activate)
    version = ".".join(map(str, sys.version_info[:3]))
    _write(
        f"{root}/pyvenv.cfg",
        f"home = {os.path.dirname(interpreter)}\ninclude-system-site-packages = true\nversion = {version}\n",
    )


def trust_certificates(env: Mapping[str, str]) -> dict[str, str]:
    """Joins our authorities to the image's. Returns the variables that make tools use them."""
    added = [env[name] for name in _ADDED_AUTHORITIES if env.get(name)]
    if not added:
        return {}
    system = [path for path in _SYSTEM_CERTIFICATES if os.path.exists(path)][:1]
    # The image may name authorities of its own in the variables that are replaced here.
    named = [env[name] for name in _CERTIFICATE_VARIABLES if os.path.isfile(env.get(name, ""))]
    joined = b"".join(_read(path) + b"\n" for path in dict.fromkeys([*system, *named, *added]))
    bundle = f"{env['HOME']}/.ca-bundle.pem"
    # A runner that restarts on a full disk could not write the file again.
    if not os.path.isfile(bundle) or _read(bundle) != joined:
        with open(bundle, "wb") as file:
            file.write(joined)
    return dict.fromkeys(_CERTIFICATE_VARIABLES, bundle)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _search_path(*folders: str) -> str:
    return ":".join(filter(None, folders))


def _write(path: str, text: str, mode: int = 0o644) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    os.chmod(path, mode)
