"""The name of the Skill resource for a skill that is pushed, imported or uploaded. It is stored."""

from skillberth.naming import user_key


def resource_name(
    name: str, category: str = "public", owner: str | None = None, provider: str | None = None
) -> str:
    """No skill name holds a dot, so the names of two categories, owners or providers never collide."""
    if category == "public":
        return name
    if category == "legacy":
        return f"{name}.legacy"
    return f"{name}.{user_key(owner) if owner else provider}.{category}"
