"""Answering for an HTTP puppet, to play a server that strays from the usual."""

import asyncio

from tests.support.clients import text_result


def on(puppet, method, respond, times=None):
    """Answer a JSON-RPC or HTTP method in the puppet's place."""
    seen = []

    async def intercept(request, message):
        if method not in (message.get("method"), request.method) or len(seen) == times:
            return None
        seen.append(message)
        response = respond(request, message)
        return await response if asyncio.iscoroutine(response) else response

    puppet.intercept = intercept
    return seen


def reply(message, text="ok"):
    return {"jsonrpc": "2.0", "id": message["id"], "result": text_result(text)}
