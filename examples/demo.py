"""The official 2.x client, pinned to 2026-07-28, uses old_server.py through the bridge.

Usage: python demo.py PYTHON_WITH_SDK_1
"""

import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import CreateMessageResult, ElicitResult, TextContent


async def ask_user(context, question):
    print(f"    the server asks the user: {question.message} (yes)")
    return ElicitResult(action="accept", content={"sure": True})


async def ask_model(context, question):
    print(f"    the server asks the model: {question.messages[0].content.text}")
    answer = TextContent(type="text", text="Shopping, then a phone call.")
    return CreateMessageResult(role="assistant", content=answer, model="demo")


async def main(old_python):
    old_server = [old_python, str(Path(__file__).with_name("old_server.py"))]
    wrap = ["-m", "bridge", "wrap", "--log-level", "warning", "--", *old_server]
    bridge = StdioServerParameters(command=sys.executable, args=wrap)
    async with Client(
        bridge, mode="2026-07-28", elicitation_callback=ask_user, sampling_callback=ask_model
    ) as client:
        for tool, arguments in [
            ("add_note", {"text": "buy milk"}),
            ("add_note", {"text": "call the plumber"}),
            ("summarise", {}),
            ("clear_notes", {}),
        ]:
            print(f"{tool} {arguments}")
            print("    ->", (await client.call_tool(tool, arguments)).content[0].text)


anyio.run(main, sys.argv[1])
