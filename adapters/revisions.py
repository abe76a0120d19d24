"""The protocol's revisions, and what a 2026-07-28 request carries in place of a handshake."""

import base64
import re

from adapters.messages import Message, read

# Dates, so they compare as text.
LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN = "2026-07-28"

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"

# The parameter that the Mcp-Name header mirrors.
NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


def to_header(value: str) -> str:
    if value.isascii() and value.isprintable() and value == value.strip() and not _WRAPPED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def from_header(value: str) -> str:
    """Raises ValueError for a value that no conforming client sends."""
    if not value.isascii():
        raise ValueError("not ASCII")
    wrapped = _WRAPPED.fullmatch(value)
    return base64.b64decode(wrapped[1], validate=True).decode() if wrapped else value


def routing_headers(message: Message) -> dict[str, str]:
    headers = {"mcp-protocol-version": MODERN, "mcp-method": message.method or ""}
    name = read(message.params, NAMED_BY.get(message.method or "", ""), str)
    return headers if name is None else {**headers, "mcp-name": to_header(name)}
