"""All that one server shows its users: its instructions, its lists, and its side of each call."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from adapters.link import Failure
from adapters.messages import fields, plain, read
from bridge.evidence.client import EVERYTHING, Catalogue, Client, Json
from bridge.evidence.compare.calls import Call, Dialogue
from bridge.evidence.compare.normal import normal
from bridge.evidence.target import Target, within
from bridge.protocol.tools import Traits

CALL_TIMEOUT = 60.0


@dataclass
class Recording:
    version: str
    instructions: str | None
    catalogue: Catalogue
    list_errors: dict[str, str]
    # By number and name. Each has its questions, and a `result`, an `error`, or why it is `unfinished`.
    calls: dict[str, Json]


async def record(target: Target, calls: Sequence[Call], *, fresh: bool, as_old_client: bool) -> Recording:
    """Raises Failure when the server cannot be opened, or dies while it is listed."""
    modern = not as_old_client and (await target.discover()).hello
    visit = target.new_client if modern else target.old_client
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(visit(EVERYTHING))
        hello = client.connection.hello
        await client.let_server_ask()
        async with target.in_time():
            catalogue, list_errors = await client.catalogue(), client.list_errors
        outcomes: dict[str, Json] = {}
        spent = False
        for number, call in enumerate(calls, 1):
            if spent:
                await stack.aclose()
                client = await stack.enter_async_context(visit(EVERYTHING))
                if target.settings.root:
                    await client.let_server_ask()
            tool = catalogue["tools"].get(call.tool or "", {})
            outcome = await _play(client, call, tool, target.settings.call_timeout or CALL_TIMEOUT)
            outcomes[f"{number}:{call.label}"] = outcome
            spent = fresh or "unfinished" in outcome
    lists = {
        kind: {name: normal(each) for name, each in listed.items()} for kind, listed in catalogue.items()
    }
    return Recording(
        hello.version, read(hello.result, "instructions", str) or None, lists, list_errors, outcomes
    )


async def _play(client: Client, call: Call, tool: Json, limit: float) -> Json:
    dialogue = Dialogue(call)
    traits = Traits.of(fields(inputSchema=tool.get("inputSchema"), execution=tool.get("execution")))
    try:
        async with within(limit, "--call-timeout"):
            reply = await client.call(*call.request, dialogue.answer, traits)
        ending = {"error" if reply.error else "result": normal(plain(reply.error or reply.result or {}))}
    except Failure as failure:
        ending = {"unfinished": str(failure)}
    if dialogue.unanswered:
        ending = {"unfinished": f"the calls file has no answer for its {dialogue.unanswered}"}
    return {**normal(dialogue.questions), **ending}
