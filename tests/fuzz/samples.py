"""A sound example of each message that either side can send."""

from adapters.revisions import CAPABILITIES, CLIENT_INFO, LEGACY, LOG_LEVEL, MODERN, VERSION
from bridge.protocol.results import RELATED_TASK
from tests.support.clients import EVERYTHING, TASKS, accept, sampled, text_result
from tests.support.puppets import FORM

URI = "file:///notes"
DECLARED = {**EVERYTHING, **TASKS, "roots": {"listChanged": True}}
MIRRORED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
TOOLS = [
    {"name": "plain", "inputSchema": FORM},
    {"name": "mirrored", "inputSchema": MIRRORED},
    {"name": "task", "inputSchema": {**FORM, "required": ["name"]}, "execution": {"taskSupport": "required"}},
]
OFFERED = {
    "tools": {"listChanged": True},
    "prompts": {},
    "resources": {"subscribe": True},
    "logging": {},
    "tasks": {"requests": {"tools": {"call": {}}}},
}
ANSWERS = {
    "elicitation/create": accept("yes"),
    "sampling/createMessage": sampled("yes"),
    "roots/list": {"roots": [{"uri": URI}]},
}


def message(**members):
    return {"jsonrpc": "2.0", **members}


def meta(client, declared=DECLARED, **more):
    info = {"name": client, "version": "1"}
    return {VERSION: MODERN, CAPABILITIES: declared, CLIENT_INFO: info, "progressToken": "p", **more}


def requests(client, mark, task_id="none"):
    """Those that can change something hold `mark`."""
    arguments = {"region": "north", "mark": mark}
    changes = {"toolsListChanged": True, "resourceSubscriptions": [URI], "taskIds": [task_id]}
    completed = {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": "v"}}
    methods = [
        *[("tools/call", {"name": tool["name"], "arguments": arguments}) for tool in TOOLS],
        ("tools/call", {"name": "task", "arguments": arguments, "_meta": meta(client, EVERYTHING)}),
        ("tools/call", {"name": "plain", "arguments": arguments, "_meta": meta(client, {})}),
        ("tools/call", {"name": "plain", "_meta": meta(client, **{LOG_LEVEL: "info"})}),
        ("tools/call", {"name": "plain", "inputResponses": {"elicitation-1": accept("early")}}),
        ("prompts/get", {"name": "p", "arguments": arguments}),
        ("resources/read", {"uri": f"{URI}/{mark}"}),
        ("server/discover", {}),
        ("tools/list", {"cursor": "next"}),
        ("completion/complete", completed),
        ("subscriptions/listen", {"notifications": changes}),
        ("tasks/get", {"taskId": task_id}),
        ("tasks/update", {"taskId": task_id, "inputResponses": {"elicitation-1": accept("yes")}}),
        ("tasks/cancel", {"taskId": task_id}),
        ("vendor/method", {"mark": mark}),
    ]
    return [
        message(id=mark, method=name, params={"_meta": meta(client), **params}) for name, params in methods
    ]


def old_messages(mark, question_id):
    """What a client of the old era sends after `initialize`."""
    call = {"name": "plain", "arguments": {"mark": mark}, "_meta": {"progressToken": 1}}
    return [
        message(id=mark, method="tools/call", params=call),
        message(id=mark, method="tools/list"),
        message(id=question_id, result=accept("yes")),
        message(method="notifications/initialized"),
        message(method="notifications/cancelled", params={"requestId": 1}),
        message(method="notifications/roots/list_changed"),
    ]


def introduction(client):
    info = {"name": client, "version": "1"}
    params = {"protocolVersion": LEGACY[-1], "capabilities": DECLARED, "clientInfo": info}
    return message(id="hello", method="initialize", params=params)


def hello(version=LEGACY[-1]):
    info = {"name": "server", "version": "1"}
    return {"protocolVersion": version, "capabilities": OFFERED, "serverInfo": info, "_meta": {"a": 1}}


def _task(text):
    return {"taskId": "t", "status": "working", "statusMessage": text, "ttl": 60_000, "pollInterval": 500}


def _url_step(text):
    return {"mode": "url", "message": text, "url": "https://example.com", "elicitationId": "e"}


def replies(id, text):
    return [
        message(id=id, result={**text_result(text), "_meta": {RELATED_TASK: {"taskId": "t"}}}),
        message(id=id, result={**text_result(text), "isError": True}),
        message(id=id, result={"task": _task(text)}),
        message(id=id, result=_task(text)),
        message(id=id, error={"code": -32002, "message": text, "data": {"uri": URI}}),
        message(id=id, error={"code": -32042, "message": text, "data": {"elicitations": [_url_step(text)]}}),
    ]


def questions(id, text):
    form = {"message": text, "requestedSchema": FORM}
    sampling = {
        "messages": [sampled(text)],
        "maxTokens": 9,
        "tools": TOOLS[:1],
        "toolChoice": {"mode": "auto"},
    }
    methods = [
        ("elicitation/create", form),
        ("elicitation/create", {**form, "_meta": {RELATED_TASK: {"taskId": "t"}}}),
        ("elicitation/create", _url_step(text)),
        ("sampling/createMessage", sampling),
        ("roots/list", {}),
        ("ping", {}),
        ("vendor/question", {}),
    ]
    return [message(id=id, method=method, params=params) for method, params in methods]


def notifications(question_id, text):
    methods = [
        ("progress", {"progressToken": 1, "progress": 1, "total": 2, "message": text}),
        ("message", {"level": "error", "data": text}),
        ("cancelled", {"requestId": question_id}),
        ("elicitation/complete", {"elicitationId": "e"}),
        ("tasks/status", {**_task(text), "status": "input_required"}),
        ("tools/list_changed", {"_meta": {"a": text}}),
        ("resources/updated", {"uri": URI}),
        ("vendor/news", {"text": text}),
    ]
    return [message(method=f"notifications/{method}", params=params) for method, params in methods]


FROM_CLIENTS = [*requests("client", "mark"), *old_messages("mark", 0), introduction("client")]
FROM_SERVERS = [*replies(1, "text"), *questions(0, "text"), *notifications(0, "text")]
