"""A legacy server that does no work, so that the proxy in front of it is all that is timed."""

import argparse
from functools import cache, partial

from msgspec import Raw
from msgspec.json import encode

from benchmarks.servers.shell import Session, serve

_LINE = 'A line of a log, with a "quoted" word and a path/in/it: 0123456789 0123456789 0123456789\n'


@cache
def document(size):
    """Text that takes about `size` bytes as JSON."""
    return _LINE * (size // (len(encode(_LINE)) - 2))


@cache
def filler_tools(count):
    field = {"type": "string", "description": "What this parameter selects, and the form that it takes."}
    schema = {"type": "object", "properties": dict.fromkeys(("path", "query", "cursor"), field)}
    description = "Looks records up, and returns the first page of those that match."
    return [{"name": f"find_{n}", "description": description, "inputSchema": schema} for n in range(count)]


@cache
def _encoded(make, size):
    return encode(make(size))


class Idle(Session):
    def __init__(self, filler, write):
        super().__init__(write)
        self._filler = filler

    def tools(self):
        if not self._filler:
            return super().tools()
        return Raw(encode(super().tools())[:-1] + b"," + _encoded(filler_tools, self._filler)[1:])

    def tool_echo(self, request, text):
        request.say(text)

    def tool_ask(self, request, label):
        self.ask(request, label, lambda name: request.say(str(name)))

    def tool_document(self, request, size):
        request.say(Raw(_encoded(document, size)))

    def tool_session(self, request):
        request.say(self.id)

    def tool_announce(self, request):
        self.write({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        request.say("announced")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int)
    parser.add_argument("--tools", type=int, default=0, help="List this many more tools.")
    options = parser.parse_args()
    serve(partial(Idle, options.tools), options.port)
