"""The types that several routes take in their paths, queries and bodies."""

from typing import Annotated

from fastapi import Path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from starlette.convertors import PathConvertor, register_url_convertor

_MOST_ITEMS = 1000

PathId = Annotated[str, Path(pattern=r"^[!-~]{1,128}$")]
IntegrationName = Annotated[str, Path(pattern=r"^[a-z0-9][-a-z0-9]{0,62}$")]
# Clients ask for a large number when they mean "all", so it is lowered and not refused.
PageSize = Annotated[int, Field(ge=1), AfterValidator(lambda asked: min(asked, _MOST_ITEMS))]


class StrictModel(BaseModel):
    # An unknown field is refused, because a misspelt or unsupported option must not seem to work.
    model_config = ConfigDict(extra="forbid")


class _AnyText(PathConvertor):
    """Starlette's own `path` stops at a line break, which a file's name or an old user id may hold."""

    regex = "(?s:.*)"


ANY_TEXT = "any_text"
register_url_convertor(ANY_TEXT, _AnyText())
