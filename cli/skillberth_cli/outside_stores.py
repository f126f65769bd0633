"""The databases, buckets and volumes that Helm values name. `uninstall` leaves them alone, and says so."""

from collections.abc import Iterator

from skillberth.kube import Obj

CONTENT = {"gateway": "threads and usage", "audit": "the audit trail"}


def outside_stores(values: Obj) -> Iterator[str]:
    """Says what each one holds, and where it is. The values may lack their defaults."""
    for service, content in CONTENT.items():
        settings = values.get(service) or {}
        if secret := (settings.get("database") or {}).get("secretName"):
            yield f"{content}, in the PostgreSQL database that the Secret {secret} names"
        if bucket := (settings.get("files") or {}).get("url"):
            yield f"threads' files, in the bucket {bucket}"


def existing_claim(settings: Obj | None) -> str | None:
    """The admin's own volume, if a service's values name one."""
    return ((settings or {}).get("persistence") or {}).get("existingClaim")
