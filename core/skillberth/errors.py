"""The root of every error that Skillberth raises on purpose."""


class SkillberthError(Exception):
    """The message names the cause and, where there is one, the fix. It is safe to show to a user."""
