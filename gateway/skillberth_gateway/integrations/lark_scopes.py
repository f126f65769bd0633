"""Which scopes a sign-in asks for. The tables follow the everyday commands of lark-cli 1.0.14."""

from collections.abc import Iterable

from skillberth_gateway.errors import RequestError

DOMAINS = {
    "base": (
        "base:app:create base:app:read base:app:update base:table:create base:table:read "
        "base:table:update base:field:create base:field:read base:field:update base:record:create "
        "base:record:read base:record:update base:record:delete base:view:read base:view:write_only"
    ),
    "calendar": (
        "calendar:calendar.event:create calendar:calendar.event:read calendar:calendar.event:reply "
        "calendar:calendar.event:update calendar:calendar.free_busy:read"
    ),
    "contact": "contact:user.basic_profile:readonly contact:user:search",
    "docs": (
        "docs:document.media:download docs:document.media:upload docx:document:create "
        "docx:document:readonly docx:document:write_only search:docs:read"
    ),
    "drive": "drive:file:download drive:file:upload space:document:move space:folder:create",
    "im": (
        "contact:user.base:readonly im:chat:read im:message im:message.group_msg:get_as_user "
        "im:message.send_as_user im:message:readonly search:message"
    ),
    "mail": (
        "mail:user_mailbox.message.address:read mail:user_mailbox.message.body:read "
        "mail:user_mailbox.message.subject:read mail:user_mailbox.message:modify "
        "mail:user_mailbox.message:readonly mail:user_mailbox.message:send mail:user_mailbox:readonly"
    ),
    "minutes": "minutes:minutes.media:export minutes:minutes.search:read",
    "okr": "okr:okr.content:readonly okr:okr.period:readonly",
    "sheets": (
        "docs:document:export sheets:spreadsheet:create sheets:spreadsheet:read sheets:spreadsheet:write_only"
    ),
    "slides": "docs:document.media:upload slides:presentation:create slides:presentation:write_only",
    "task": ("task:comment:write task:task:read task:task:write task:tasklist:read task:tasklist:write"),
    "vc": "vc:meeting.search:read vc:note:read vc:record:readonly",
    "whiteboard": "board:whiteboard:node:read",
    "wiki": "wiki:node:create wiki:node:move wiki:node:read wiki:space:read",
}
# A tenant's admin usually has to approve these first.
_NEED_APPROVAL = (
    "calendar:calendar.event:create calendar:calendar.event:read calendar:calendar.event:reply "
    "calendar:calendar.event:update calendar:calendar.free_busy:read "
    "contact:user.basic_profile:readonly im:message.send_as_user "
    "mail:user_mailbox.message.address:read mail:user_mailbox.message.body:read "
    "mail:user_mailbox.message.subject:read mail:user_mailbox.message:readonly "
    "mail:user_mailbox.message:send minutes:minutes.media:export okr:okr.content:readonly "
    "okr:okr.period:readonly search:docs:read search:message"
)


def wanted(scope: str, domains: Iterable[str], *, recommend: bool) -> set[str]:
    """`recommend` keeps, of the domains given or else of all, the scopes that need no approval."""
    chosen = set(domains)
    if "all" in chosen or (recommend and not chosen):
        chosen = set(DOMAINS)
    if unknown := chosen - DOMAINS.keys():
        raise RequestError(
            f"no scopes are known for the domain {min(unknown)[:40]}; name them in `scope`,"
            f" or choose from: {', '.join(DOMAINS)}"
        )
    scopes = {name for domain in chosen for name in DOMAINS[domain].split()}
    if recommend:
        scopes -= set(_NEED_APPROVAL.split())
    return scopes | set(scope.replace(",", " ").split())
