"""Fitting text into a prompt."""


def clip(text: str, limit: int) -> str:
    """Leaves the middle out: a command states its task first and its error last. Mask before this."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
