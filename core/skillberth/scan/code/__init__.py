"""Finds harm in code by following values from where they come to what is done with them.

`python`, `shell` and `javascript` walk syntax trees. `calls`, `methods` and `commands` know what libraries
and programs do, and tell `effects`, which checks the graph that `flow` keeps.
"""

import string

from skillberth.scan.code import rules
from skillberth.scan.code.effects import Effects, Hit, Reader
from skillberth.scan.code.flow import Budget, OverBudgetError
from skillberth.scan.code.javascript import read_javascript
from skillberth.scan.code.other_languages import read_other
from skillberth.scan.code.python import read_python
from skillberth.scan.code.shell import read_shell
from skillberth.scan.decoding import Language

_READERS: dict[Language, Reader] = {
    Language.PYTHON: read_python,
    Language.SHELL: read_shell,
    Language.JAVASCRIPT: read_javascript,
    Language.TYPESCRIPT: read_javascript,
    Language.TSX: read_javascript,
    Language.OTHER: read_other,
}
_FAMILIES = {Language.PYTHON: "python", Language.SHELL: "shell", Language.OTHER: "shell"}
_MAX_TOKENS = 400_000
_IN_WORDS = (string.ascii_letters + string.digits + "_").encode() + bytes(range(128, 256))
_START_COST = 50


def analyse(code: str, language: Language, budget: Budget) -> list[Hit]:
    effects = Effects(budget, _FAMILIES.get(language, "javascript"), _READERS)
    try:
        # A syntax tree takes memory by the token, and what is not part of a word may start one.
        if (
            len(code) > _MAX_TOKENS
            and len(code.encode(errors="replace").translate(None, _IN_WORDS)) > _MAX_TOKENS
        ):
            raise OverBudgetError
        budget.spend(_START_COST + len(code))
        _READERS[language](effects, code, language)
        effects.replay()
    except Exception:
        # Running out of budget or of stack is expected. Nor may any other failure pass for a clean result.
        effects.warn(rules.INCOMPLETE)
    return effects.conclude()
