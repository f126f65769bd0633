"""Decides which skills are active: the one that the user named, and those that the agent has read."""

import asyncio

from langchain.agents.middleware import ModelResponse

from skillberth.audit import Action
from skillberth_gateway.agent.middleware.base import CallModel, Middleware, Request, Response
from skillberth_gateway.agent.rules import history, instructions, prompts, slash
from skillberth_gateway.agent.rules.active import ActiveSkills
from skillberth_gateway.agent.run import AgentRun, Step
from skillberth_gateway.agent.state import read_folders


class Activation(Middleware):
    """Begins each step by resolving its active skills."""

    async def awrap_model_call(self, request: Request, handler: CallModel) -> Response:
        run = request.runtime.context.run
        assert run is not None
        if run.step is None and (refusal := await _activate(run, request)):
            if run.context.parent:
                run.context.failure = refusal  # The parent agent must learn that the task was not done.
            return ModelResponse([history.notice(refusal, "refused")])
        library, read = run.agent.library, read_folders(request.state)
        catalog = library.catalog if library.trusted else None
        run.step = Step(ActiveSkills.resolve(catalog, run.viewer(), run.slash_folder, read))
        return await handler(request)


async def _activate(run: AgentRun, request: Request) -> str | None:
    """Activates the skill that the user named with a slash, if any.

    Returns the reason if it cannot be used.
    """
    command = slash.command_of_run(request.messages)
    if command is None:
        return None
    name = run.skill_name(command.skill)
    library, viewer = run.agent.library, run.viewer()
    if not library.trusted:
        return f"The skill /{name} cannot be checked, because the catalog is out of reach. Try again shortly."
    entry = run.skill_named(name)
    if entry is None:
        return f"There is no skill /{name}. To send this as ordinary text, begin it with a space."
    if entry.blocked:
        return f"The skill /{name} cannot be used. {entry.blocked}"
    if not viewer.may_use(entry):
        if library.viewer(run.context.user, run.agent.settings.profile, None, viewer.groups).may_use(entry):
            return f"The skill /{name} is not in the skill list of the agent {run.agent.name}."
        return f"The skill /{name} is disabled, for you or for this agent's sandbox profile."
    files = await library.files(entry.digest)
    skill_md = next(file.data for file in files if file.path.lower() == "skill.md")
    text, arguments = skill_md.decode("utf-8-sig", "replace"), run.context.mask(command.arguments)
    run.slash_folder = entry.path
    run.slash_text = prompts.activation(
        entry, await asyncio.to_thread(instructions.of_skill, entry, text, arguments)
    )
    run.audit(Action.SKILL_ACTIVATED, skill=entry.name, path=entry.path, digest=entry.digest, by="slash")
    return None
