"""Lists and removes what belongs to users. Each step can be repeated, so a failed call can be too."""

from dataclasses import dataclass, field
from typing import Any

from skillberth import api_keys, audit, belongings
from skillberth.belongings import Belongings, Census
from skillberth.kube import Api, kinds
from skillberth.naming import users_namespace
from skillberth.skills import groups, user_state
from skillberth_gateway.integrations import providers
from skillberth_gateway.services import Services
from skillberth_gateway.storage import ownership

_COUNTED = ("keys", "threads", "credentials", "sessions", "packs", "skills")


@dataclass
class Removal:
    """What is removed of one user, and how far that has come."""

    found: Belongings
    removed: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTED, 0))
    unrevoked: dict[str, str] = field(default_factory=dict)

    def to_json(self, services: Services) -> dict[str, Any]:
        sign_in = bool(services.settings.oidc.issuer)
        kept = list(belongings.kept(self.found, sign_in=sign_in, unrevoked=self.unrevoked))
        return {**self.found.to_json(), "kept": kept}


async def list_users(services: Services) -> list[Belongings]:
    census = await _census(services)
    for name, user in (await services.provisioner.session_users()).items():
        census.of(user).add("sessions", name)
    return census.all()


async def preview(services: Services, user: str) -> Removal:
    found = (await _census(services, user)).of(user)
    sessions = await services.provisioner.session_users()
    found.add("sessions", *(name for name, owner in sessions.items() if owner == user))
    return Removal(found)


async def remove_user(services: Services, user: str, by: str) -> Removal:
    removal, complete = Removal((await _census(services, user)).of(user)), False
    try:
        await _remove(services, user, removal)
        complete = True
    finally:
        # A removal that broke off has removed something too, and the next one will not count that again.
        audit.emit(audit.Action.USER_REMOVED, user=user, by=by, removed=removal.removed, complete=complete)
    return removal


async def _remove(services: Services, user: str, removal: Removal) -> None:
    kube, library, removed = services.kube, services.library, removal.removed
    users, own = users_namespace(kube.namespace), belongings.selector(user)
    # Keys go first and runs second, so that the user cannot recreate what the later steps remove.
    removed["keys"] = await _delete(services.user_secrets, f"{own},{api_keys.SELECTOR}")
    threads = await services.threads.hide_all(user)
    for storage_id in threads:
        await services.runs.stop_thread(storage_id)

    # Access ends before data is erased, so that a bucket which is down leaves no sandbox running.
    removal.found.add("sessions", *await services.provisioner.end_sessions_of(user))
    removed["sessions"] = removal.found.count("sessions")
    outcomes = await providers.revoke_all(services, user)
    removal.unrevoked = {name: outcome.obstacle for name, outcome in outcomes.items() if outcome.obstacle}
    removed["credentials"] = len(outcomes) + await _delete(services.user_secrets, own)

    # Packs go before Skills, because a pack would create its Skills again.
    for label, informer in (("packs", library.packs), ("skills", library.skills)):
        await informer.refresh()
        for name in [
            obj["metadata"]["name"] for obj in informer.store.values() if belongings.owner_of(obj) == user
        ]:
            await informer.api.delete(name)
            if informer is library.skills:
                await library.announce(user, informer, name)
            removed[label] += 1
    await _delete(kube.api(kinds.CONFIG_MAP, users), own)
    for name in (user_state.config_map_name(user), groups.config_map_name(user)):
        await library.announce(user, library.user_states, name)

    for storage_id in threads:
        await services.runs.erase(storage_id)
        removed["threads"] += 1
    # Usage goes last, because threads hold only a hash of the id, and `list_users` takes the id from here.
    await services.runs.usage.forget(user)


async def _census(services: Services, user: str | None = None) -> Census:
    """Everything but sessions, so that a provisioner which is down does not keep a removal from beginning."""
    census, library = Census(), services.library
    await census.add_stored(services.kube, user)
    await library.packs.refresh()
    await library.skills.refresh()
    census.add_resources("packs", library.packs.store.values())
    census.add_resources("skills", library.skills.store.values())
    await ownership.add_to(census, services.database, user)
    return census


async def _delete(api: Api, labels: str) -> int:
    found = await api.list(labels=labels, metadata_only=True)
    return sum([await api.delete(obj["metadata"]["name"]) for obj in found])
