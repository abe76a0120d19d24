"""Tool definitions: which are offered, and what the bridge must know of each."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec import Raw

from adapters.messages import INVALID_PARAMS, Fields, raw, read
from bridge.protocol.errors import RpcError
from bridge.protocol.headers import Mirror, mirrors


@dataclass(frozen=True, slots=True)
class Traits:
    task_support: str | None = None
    mirrored: tuple[Mirror, ...] = ()

    @classmethod
    def of(cls, tool: Fields) -> "Traits":
        annotated = b"x-mcp-header" in bytes(tool.get("inputSchema", b""))
        return cls(
            read(read(tool, "execution", Fields), "taskSupport", str),
            tuple(mirrors(read(tool, "inputSchema", Fields))) if annotated else (),
        )


ORDINARY = Traits()


def listed(result: Fields | None) -> list[Fields]:
    return read(result, "tools", list[Fields]) or []


def name_of(tool: Fields) -> str:
    return read(tool, "name", str) or ""


def without_execution(result: Fields) -> Fields:
    if b'"execution"' not in bytes(result.get("tools", Raw())):
        return result
    tools = listed(result)
    for tool in tools:
        tool.pop("execution", None)
    return {**result, "tools": raw(tools)} if tools else result


@dataclass(frozen=True)
class ToolFilter:
    allow: tuple[str, ...]
    deny: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.allow or self.deny)

    def offers(self, name: str) -> bool:
        allowed = not self.allow or any(fnmatchcase(name, pattern) for pattern in self.allow)
        # Some servers look names up loosely, so a denial covers other spellings too.
        return allowed and not any(
            fnmatchcase(name.strip().lower(), pattern.lower()) for pattern in self.deny
        )

    def check(self, params: Fields | None) -> None:
        name = read(params, "name", str)
        # Go's decoder takes "Name" for "name".
        if name is None or not self.offers(name) or sum(key.lower() == "name" for key in params or ()) > 1:
            raise RpcError(INVALID_PARAMS, f"Unknown tool: {name}", status=200)

    def apply(self, result: Fields) -> Fields:
        if not self:
            return result
        return {**result, "tools": raw([tool for tool in listed(result) if self.offers(name_of(tool))])}
