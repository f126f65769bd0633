"""Everything that the operator does for Skills and SkillPacks, as one controller."""

import asyncio

from skillberth_operator.context import Context
from skillberth_operator.skills.collector import Collector
from skillberth_operator.skills.pack_controller import PackController
from skillberth_operator.skills.skill_controller import SkillController
from skillberth_operator.skills.workshop import Workshop


class SkillControllers:
    def __init__(self, context: Context) -> None:
        self._workshop = Workshop(context)
        self._skills = SkillController(self._workshop)
        self._packs = PackController(self._workshop)
        self._collector = Collector(context, self._skills.restore)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in (self._workshop, self._skills, self._packs, self._collector):
                group.create_task(part.run())
