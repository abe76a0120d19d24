"""The client that the suite's client scenarios start: a modern caller, with the bridge as its legacy side."""

import asyncio
import sys

from tests.support.clients import EVERYTHING, Client, StdioWire
from tests.support.processes import Process
from tests.support.programs import BRIDGE


def with_defaults(question):
    properties = question["params"]["requestedSchema"]["properties"]
    return {"action": "accept", "content": {name: each["default"] for name, each in properties.items()}}


async def main(url):
    bridge = await Process.start([*BRIDGE, "wrap", url])
    client = Client(StdioWire(bridge), EVERYTHING)
    try:
        offered = (await client.request("server/discover")).result["capabilities"]
        for tool in (
            (await client.request("tools/list")).result.get("tools", ()) if "tools" in offered else ()
        ):
            numbers = dict.fromkeys(tool["inputSchema"].get("properties", ()), 2)
            call = await client.call(tool["name"], **numbers)
            if call.result["resultType"] == "input_required":
                await call.retry({key: with_defaults(question) for key, question in call.questions.items()})
    finally:
        await bridge.stop()


asyncio.run(main(sys.argv[-1]))
