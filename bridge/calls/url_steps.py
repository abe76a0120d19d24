"""Error -32042: the server has ended the call, and wants it again once the user has visited some pages."""

import asyncio
from typing import TYPE_CHECKING

from anyio import move_on_after

from adapters.messages import Fields, Message, raw, read
from bridge.protocol import results
from bridge.protocol.errors import missing_capabilities
from bridge.protocol.questions import ELICITATION

if TYPE_CHECKING:
    from bridge.calls.call import Call


def asked_for(call: "Call", reply: Message) -> list[Fields]:
    if call.abandoned or not call.may_ask:
        return []
    steps = read(read(reply.error, "data", Fields), "elicitations", list[Fields]) or []
    return [{**step, "mode": raw("url")} for step in steps]


async def complete(call: "Call", steps: list[Fields]) -> None:
    """Ends the call, unless the user accepts every step."""
    if "elicitation.url" not in call.answerable:
        call.finish(missing_capabilities(["elicitation.url"]))
        return
    session = call.session
    # The user may be done before the client's retry comes.
    done = [
        session.completions.setdefault(read(step, "elicitationId", str), asyncio.Event()) for step in steps
    ]
    for _ in steps:
        session.report("elicitation.url", [call])
    answers = await asyncio.gather(*[call.ask(ELICITATION, step) for step in steps])
    if all(isinstance(answer, dict) and read(answer, "action", str) == "accept" for answer in answers):
        with move_on_after(session.server.settings.url_timeout):  # the notification is optional
            for event in done:
                await event.wait()
    else:
        call.finish(
            results.setback(call.request.method, "The user did not open the page that the server requires.")
        )
