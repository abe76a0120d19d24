"""The tools, prompts and resources that the conformance suite calls, on SDK 1.x over Streamable HTTP."""

import asyncio
import base64
import json
import os
from contextlib import suppress

import anyio
import uvicorn
from mcp import McpError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.routing import Mount


class Fixture(Server):
    def create_initialization_options(self):
        options = super().create_initialization_options(NotificationOptions(True, True, True))
        options.capabilities.resources.subscribe = True
        return options


server = Fixture("conformance-fixture", "1.0.0")
task_support = server.experimental.enable_tasks()
tools = {}
PNG = b"\x89PNG\r\n\x1a\n"
IMAGE = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}


def text(value):
    return {"type": "text", "text": value}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(**properties):
    return {"type": "object", "properties": properties}


def session():
    return server.request_context.session


def tool(*names, schema=None, tasks=None):
    def register(function):
        for name in names:
            execution = tasks and types.ToolExecution(taskSupport=tasks)
            described = types.Tool(
                name=name, description=name, inputSchema=schema or form(), execution=execution
            )
            tools[name] = described, function
        return function

    return register


def constant(name, *content, **how):
    @tool(name, **how)
    async def answer(**_):
        return list(content)


async def elicit(message, **properties):
    answer = await session().elicit(message, form(**properties or {"name": {"type": "string"}}))
    return f"action={answer.action}, content={json.dumps(answer.content)}"


async def sample(prompt):
    message = types.SamplingMessage(role="user", content=text(prompt))
    return (await session().create_message([message], max_tokens=100)).content.text


async def list_roots():
    return str([str(root.uri) for root in (await session().list_roots()).roots])


constant("test_simple_text", text("Plain text."))
constant("test_image_content", IMAGE)
constant("test_audio_content", {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"})
constant("test_embedded_resource", embedded("test://embedded-resource"))
constant("test_multiple_content_types", text("Three kinds:"), IMAGE, embedded("test://mixed"))
constant("test_mirrored", text("Done."), schema=form(region={"type": "string", "x-mcp-header": "Region"}))
constant(
    "json_schema_2020_12_tool",
    text("Done."),
    schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **form(address={"$ref": "#/$defs/address"}, phone={"type": "string"}, email={"type": "string"}),
        "$defs": {"address": {"$anchor": "addressDef", **form(city={"type": "string"})}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)


@tool("test_error_handling")
async def fail():
    raise ValueError("This tool always fails.")


@tool("test_tool_with_logging", "test_logging_tool")
async def log_three_times():
    for step in ("started", "working", "completed"):
        await session().send_log_message("info", step, related_request_id=server.request_context.request_id)
        await anyio.sleep(0.05)
    return "Logged."


@tool("test_tool_with_progress")
async def report_progress():
    context = server.request_context
    for done in (0, 50, 100):
        if context.meta and (token := context.meta.progressToken) is not None:
            await session().send_progress_notification(
                token, done, 100, related_request_id=context.request_id
            )
        await anyio.sleep(0.05)
    return "Reported."


@tool("test_trigger_tool_change", "test_trigger_prompt_change")
async def change_lists():
    await session().send_tool_list_changed()
    await session().send_prompt_list_changed()
    return "Changed."


@tool("test_sampling", "test_input_required_result_sampling", "test_missing_capability")
async def ask_model(prompt="Name a city."):
    return f"LLM response: {await sample(prompt)}"


@tool(
    "test_elicitation",
    "test_streaming_elicitation",
    "test_input_required_result_elicitation",
    "test_input_required_result_tampered_state",
)
async def ask_user(message="Who are you?"):
    return f"User response: {await elicit(message)}"


@tool("test_input_required_result_request_state")
async def confirm():
    return f"state-ok: {await elicit('Go on?', ok={'type': 'boolean'})}"


@tool("test_input_required_result_multi_round")
async def ask_twice():
    return await elicit("Who are you?") + await elicit("Which colour?", color={"type": "string"})


@tool("test_input_required_result_multiple_inputs")
async def ask_all_at_once():
    return " ".join(await asyncio.gather(elicit("Who are you?"), sample("Greet me."), list_roots()))


@tool("test_input_required_result_capabilities")
async def ask_whatever_works():
    for ask in (elicit, sample):
        with suppress(McpError):
            return await ask("Anyone there?")
    return "Nobody."


tool("test_input_required_result_list_roots")(list_roots)


@tool("test_elicitation_sep1034_defaults")
async def ask_with_defaults():
    return await elicit(
        "Check these.",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


@tool("test_elicitation_sep1330_enums")
async def ask_with_choices():
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    return await elicit(
        "Choose.",
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


@tool("greet")
async def greet(name="stranger"):
    return f"Hello, {name}!"


async def as_task(work):
    async def run(task):
        result = await work(task)
        if (await task_support.store.get_task(task.task_id)).status == "cancelled":
            await anyio.sleep_forever()  # the SDK crashes when a cancelled task completes
        return result_of(result)

    experimental = server.request_context.experimental
    return await (experimental.run_task(run) if experimental.is_task else work(None))


@tool("slow_compute", tasks="optional")
async def slow_compute(seconds=0, label=""):
    return await as_task(lambda _: asyncio.sleep(seconds, f"Computed {label}."))


@tool("failing_job", tasks="required")
async def failing_job():
    failure = types.CallToolResult(content=[text("The job failed.")], isError=True)
    return await as_task(lambda _: asyncio.sleep(0.2, failure))


@tool("protocol_error_job", tasks="optional")
async def protocol_error_job():
    return await as_task(lambda _: fail())


@tool("confirm_delete", tasks="optional")
async def confirm_delete(**_):
    async def work(task):
        return (await task.elicit("Delete it?", form(confirm={"type": "boolean"}))).action

    return await as_task(work)


@tool("multi_input", tasks="optional")
async def multi_input():
    own = session()

    async def work(task):
        # The SDK's task context queues one question at a time, so these go out directly.
        related = {"io.modelcontextprotocol/related-task": {"taskId": task.task_id}}
        asking = [
            types.ElicitRequest(params={"message": key, "requestedSchema": form(), "_meta": related})
            for key in ("name", "confirm")
        ]
        await asyncio.gather(
            *[own.send_request(types.ServerRequest(ask), types.ElicitResult) for ask in asking]
        )
        return "Both answered."

    return await as_task(work)


@tool("test_tool_with_task", tasks="required")
async def ask_then_start_task():
    answer = await elicit("Who are you?")
    return await as_task(lambda _: asyncio.sleep(0, answer))


def result_of(value):
    if isinstance(value, types.Result):
        return value
    return types.CallToolResult(content=[text(value)] if isinstance(value, str) else value)


@server.list_tools()
async def list_tools():
    return [described for described, _ in tools.values()]


@server.call_tool(validate_input=False)
async def call_tool(name, arguments):
    return result_of(await tools[name][1](**arguments))


PROMPTS = {
    "test_simple_prompt": ((), lambda: [text("A simple prompt.")]),
    "test_prompt_with_arguments": (("arg1", "arg2"), lambda arg1, arg2: [text(f"{arg1} and {arg2}")]),
    "test_prompt_with_embedded_resource": (("resourceUri",), lambda resourceUri: [embedded(resourceUri)]),
    "test_prompt_with_image": ((), lambda: [IMAGE, text("Describe it.")]),
    "test_input_required_result_prompt": ((), None),
}


@server.list_prompts()
async def list_prompts():
    return [
        types.Prompt(
            name=name, description=name, arguments=[{"name": each, "required": True} for each in takes]
        )
        for name, (takes, _) in PROMPTS.items()
    ]


@server.get_prompt()
async def get_prompt(name, arguments):
    build = PROMPTS[name][1]
    content = (
        build(**arguments or {}) if build else [text(await elicit("About?", context={"type": "string"}))]
    )
    return types.GetPromptResult(messages=[{"role": "user", "content": each} for each in content])


RESOURCES = {
    "test://static-text": ReadResourceContents("Static text.", "text/plain"),
    "test://static-binary": ReadResourceContents(PNG, "image/png"),
    "test://watched-resource": ReadResourceContents("Watched.", "text/plain"),
}


@server.list_resources()
async def list_resources():
    return [types.Resource(uri=uri, name=uri, description=uri) for uri in RESOURCES]


@server.list_resource_templates()
async def list_templates():
    return [types.ResourceTemplate(uriTemplate="test://template/{id}/data", name="template")]


@server.read_resource()
async def read_resource(uri):
    if uri.host == "template":
        return [ReadResourceContents(json.dumps({"id": uri.path.split("/")[1]}), "application/json")]
    if str(uri) not in RESOURCES:
        raise McpError(types.ErrorData(code=-32002, message="Resource not found"))
    return [RESOURCES[str(uri)]]


async def accept(*_):
    return None


for register in (
    server.subscribe_resource,
    server.unsubscribe_resource,
    server.set_logging_level,
    server.completion,
):
    register()(accept)

manager = StreamableHTTPSessionManager(server)
app = Starlette(routes=[Mount("/", manager.handle_request)], lifespan=lambda _: manager.run())
uvicorn.run(
    app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="error", timeout_graceful_shutdown=1
)
