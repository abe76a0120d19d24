"""A legacy server's results and errors, in the form of 2026-07-28."""

import re

from msgspec import Raw

from adapters.connection import Hello
from adapters.messages import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, Fields, fields, raw, read
from adapters.revisions import MODERN, SERVER_INFO
from bridge.protocol.capabilities import advertised
from bridge.protocol.errors import RESOURCE_NOT_FOUND, URL_REQUIRED, Outcome, RpcError, unknown_method
from bridge.protocol.requests import ASKING, HARMLESS, Request

RELATED_TASK = "io.modelcontextprotocol/related-task"
# In discovery's `_meta`: the revision that the server itself speaks.
BRIDGED_FROM = "mcp-bridge/legacyVersion"

COMPLETE, INPUT_REQUIRED, TASK = raw("complete"), raw("input_required"), raw("task")
UNCACHED = fields(ttlMs=0, cacheScope="private")
_TRUE = raw(True)

# The Python SDK gives an unknown name code 0, and an unknown method the code of invalid parameters.
_PYTHON_NOT_FOUND = re.compile("Unknown (resource|prompt)")
_PYTHON_UNKNOWN_METHOD = "Invalid request parameters"


class Stamp:
    """Puts on a result what every modern one carries."""

    def __init__(self, hello: Hello) -> None:
        self._identity = {SERVER_INFO: hello.info} if hello.info else {}
        self._bare_meta = raw(self._identity)

    def __call__(self, result: Fields, kind: Raw = COMPLETE) -> Fields:
        meta = self._bare_meta
        if "_meta" in result:
            given = read(result, "_meta", Fields) or {}
            given.pop(RELATED_TASK, None)
            meta = raw({**given, **self._identity})
        return {**result, "resultType": kind, "_meta": meta}


def cache_hint(ttl: float, public: bool) -> Fields:
    return fields(ttlMs=round(ttl * 1000), cacheScope="public" if public else "private")


def discovery(hello: Hello) -> Fields:
    kept = {
        k: v for k, v in hello.result.items() if k not in ("protocolVersion", "serverInfo") and v != raw(None)
    }
    meta = {**(read(hello.result, "_meta", Fields) or {}), BRIDGED_FROM: hello.version}
    return {**kept, **fields(supportedVersions=[MODERN], capabilities=advertised(hello), _meta=meta)}


def tool_text(text: str, **more: object) -> Fields:
    return fields(content=[{"type": "text", "text": text}], **more)


def setback(method: str, text: str) -> Outcome:
    """Bad news in the form that a model can read and act on, where the method has one."""
    return tool_text(text, isError=True) if method == "tools/call" else RpcError(INTERNAL_ERROR, text)


def failed(outcome: Outcome) -> bool:
    return isinstance(outcome, RpcError) or outcome.get("isError") == _TRUE


def translate_error(request: Request, error: Fields) -> RpcError:
    code, text = read(error, "code", int), read(error, "message", str) or ""
    if code == RESOURCE_NOT_FOUND or (code == 0 and _PYTHON_NOT_FOUND.match(text)):
        code = INVALID_PARAMS
    elif code == URL_REQUIRED:
        code = INTERNAL_ERROR  # reached only where no question can be asked
    elif request.method not in ASKING | HARMLESS and (
        code == METHOD_NOT_FOUND or text == _PYTHON_UNKNOWN_METHOD
    ):
        return unknown_method(request.method)
    if (
        code == INVALID_PARAMS
        and request.method == "resources/read"
        and error.get("data") in (None, raw(None))
    ):
        error = {**error, "data": raw({"uri": request.name})}
    translated = RpcError.relayed({**error, **fields(code=code)})
    if request.method in ASKING:
        translated.status = 200  # some servers give an unknown tool the code of an unknown method
    return translated
