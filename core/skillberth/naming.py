"""Names, labels and annotations that more than one part relies on. All of them are stored."""

import hashlib
import hmac
import re

GROUP = "skillberth.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

# What a ConfigMap or Secret of ours holds: bundle, user-state, credential, api-key, certificate.
CONTENT_LABEL = f"{GROUP}/content"
USER_LABEL = f"{GROUP}/user"  # holds user_key(), because user ids are not valid label values
CLIENT_LABEL = f"{GROUP}/client"  # the provisioner key that may reach a session
PACK_LABEL = f"{GROUP}/pack"
PROFILE_LABEL = f"{GROUP}/profile"
SESSION_LABEL = f"{GROUP}/session"
INTEGRATION_LABEL = f"{GROUP}/integration"
SOURCE_CREDENTIAL_LABEL = f"{GROUP}/source-credential"

FORMAT_ANNOTATION = f"{GROUP}/format-version"
USER_ANNOTATION = f"{GROUP}/user"
SANDBOX_ID_ANNOTATION = f"{GROUP}/sandbox-id"
FOLDER_ANNOTATION = f"{GROUP}/source-folder"  # where in its pack's source a Skill comes from
REFRESH_ANNOTATION = f"{GROUP}/refresh"  # a new value makes a Skill or pack re-read its source
WAKE_ANNOTATION = f"{GROUP}/wake"  # a new value wakes a session that was suspended for idleness

KEYS_SECRET = "skillberth-keys"
# These are the entries of that Secret.
SERVICE_KEYS = ("provisioner", "gateway", "gateway-admin", "session-token")
AUDIT_KEYS = ("audit-append", "audit-read")
PROVISIONER_KEYS_SECRET = "skillberth-provisioner-keys"
CONFIG_MAP = "skillberth-config"
# An account with no rights and no annotations, so that no webhook gives its Pods a cloud identity.
SANDBOX_ACCOUNT = "skillberth-sandbox"

# These keep a service mesh out of a Pod. Its proxy would lend untrusted code an identity, could not pass
# the Pod's NetworkPolicy, and would keep a short-lived Pod from ending.
NO_MESH_LABELS = {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
NO_MESH_ANNOTATIONS = {"linkerd.io/inject": "disabled"}


def users_namespace(namespace: str) -> str:
    return f"{namespace}-users"


def short_hash(*parts: str, length: int = 10) -> str:
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:length]


def user_key(user: str) -> str:
    """Stands for a user in names and labels. It is long enough that nobody can pick a colliding id."""
    return short_hash(user, length=32)


def slug(text: str, length: int) -> str:
    """The readable part of a generated name. It is not unique: follow it with a hash."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


def session_token(signing_key: bytes, session_uid: str) -> str:
    """Opens one session's sandbox API. A new session of the same name gets another token."""
    return hmac.new(signing_key, session_uid.encode(), hashlib.sha256).hexdigest()[:40]
