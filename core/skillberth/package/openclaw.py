"""Reads the requirements that OpenClaw and hosts like it keep under `metadata` in SKILL.md."""

from dataclasses import dataclass

from yaml import MappingNode, Node, SequenceNode

from skillberth.package.frontmatter import pairs, text_of

# The host has had several names, and skills carry each of them.
_HOSTS = ("openclaw", "clawdbot", "clawdis", "moltbot")


@dataclass(frozen=True, slots=True)
class Requires:
    """Names as the author wrote them. None has been checked."""

    programs: tuple[str, ...] = ()
    any_programs: tuple[str, ...] = ()  # one of these is enough
    python: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    supplied: tuple[str, ...] = ()  # the programs that those packages bring
    systems: tuple[str, ...] = ()  # as Node.js names them, such as darwin


def read_requires(metadata: Node | None) -> Requires:
    section = _section(metadata)
    requires, steps = (
        _fields(section.get("requires")),
        [_fields(step) for step in _items(section.get("install"))],
    )

    def of_steps(field: str, *kinds: str) -> tuple[str, ...]:
        matching = (step for step in steps if text_of(step.get("kind")) in kinds)
        return tuple(name for step in matching for name in _texts(step.get(field)))

    return Requires(
        programs=_texts(requires.get("bins")),
        any_programs=_texts(requires.get("anyBins")),
        python=of_steps("package", "uv", "pip"),
        npm=of_steps("package", "node", "npm"),
        supplied=of_steps("bins", "uv", "pip", "node", "npm"),
        systems=tuple(system.lower() for system in _texts(section.get("os"))),
    )


def variables(metadata: Node | None) -> list[tuple[Node, bool]]:
    """The entries that name a variable, each with whether the skill works without it."""
    section = _section(metadata)
    required = _items(_fields(section.get("requires")).get("env"))
    return [
        *((node, False) for node in required),
        *((node, True) for node in _items(section.get("primaryEnv"))),
    ]


def _section(metadata: Node | None) -> dict[str, Node]:
    """Some publishers put `requires` straight under `metadata`."""
    fields = _fields(metadata)
    return next((_fields(fields[host]) for host in _HOSTS if host in fields), fields)


def _fields(node: Node | None) -> dict[str, Node]:
    return {key.value: value for key, value in pairs(node)} if isinstance(node, MappingNode) else {}


def _items(node: Node | None) -> list[Node]:
    if isinstance(node, SequenceNode):
        return list(node.value)
    return [node] if node is not None and (isinstance(node, MappingNode) or text_of(node)) else []


def _texts(node: Node | None) -> tuple[str, ...]:
    return tuple(filter(None, map(text_of, _items(node))))
