"""A server with every feature of the protocol, under the names that the conformance suite uses.

As a script it speaks the protocol of 2025 on stdio. `make_server` speaks both kinds.
"""

import asyncio
import warnings

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def text(value):
    return {"type": "text", "text": str(value)}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
NOTE = {"type": "resource", "resource": {"uri": "a://b", "mimeType": "text/plain", "text": "c"}}
CONTENT = {
    "simple_text": [text("Some text")],
    "image_content": [IMAGE],
    "audio_content": [{"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}],
    "embedded_resource": [NOTE],
    "multiple_content_types": [text("Some text"), IMAGE, NOTE],
    "error_handling": [text("It failed")],
}
OPTIONS = ["option1", "option2", "option3"]
FORMS = {
    "elicitation": {"username": {"type": "string"}, "email": {"type": "string"}},
    "elicitation_sep1034_defaults": {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
    "elicitation_sep1330_enums": {
        "untitledSingle": {"type": "string", "enum": OPTIONS},
        "titledSingle": {"type": "string", "oneOf": titled("value1", "value2")},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": {"type": "string", "enum": OPTIONS}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("value1", "value2")}},
    },
}
OTHERS = ("sampling", "tool_with_logging", "tool_with_progress", "reconnection", "touch")
PROMPTS = {
    "simple_prompt": text("A prompt"),
    "prompt_with_arguments": None,
    "prompt_with_embedded_resource": NOTE,
    "prompt_with_image": IMAGE,
}
CACHING = {"ttlMs": 0, "cacheScope": "private", "resultType": "complete"}


def question(name):
    if name == "sampling":
        messages = [{"role": "user", "content": text("Name a jam")}]
        params = {"messages": messages, "maxTokens": 9, "includeContext": "allServers"}
        return types.CreateMessageRequest.model_validate({"params": params})
    params = {"message": "Who?", "requestedSchema": {"type": "object", "properties": FORMS[name]}}
    return types.ElicitRequest.model_validate({"params": params})


def make_server(scheme="test"):
    bus = InMemorySubscriptionBus()

    async def list_tools(request, params):
        tools = [*CONTENT, *FORMS, *OTHERS]
        return {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in tools], **CACHING}

    async def call_tool(request, params):
        name, session, said = params.name, request.session, "Done"
        if name in (*FORMS, "sampling"):
            if request.protocol_version < "2026":
                reply = types.CreateMessageResult if name == "sampling" else types.ElicitResult
                said = await session.send_request(question(name), reply)
            elif not params.input_responses:
                return types.InputRequiredResult(input_requests={"q": question(name)})
            else:
                said = params.input_responses["q"]
        for step, level in enumerate(("debug", "info", "error")):
            if name == "tool_with_progress":
                await session.report_progress(step * 50, 100)
            elif name == "tool_with_logging":
                await session.send_log_message(level, f"Step {step}", None, request.request_id)
        if name == "touch":
            await bus.publish(ResourceUpdated(uri := params.arguments["uri"]))
            if request.protocol_version < "2026":
                await session.send_resource_updated(uri)
        content = CONTENT.get(name, [text(said)])
        return {"content": content, "isError": name == "error_handling", "resultType": "complete"}

    async def list_resources(request, params):
        names = ("static-text", "static-binary", "watched-resource")
        return {"resources": [{"uri": f"{scheme}://{n}", "name": n} for n in names], **CACHING}

    async def list_templates(request, params):
        template = {"uriTemplate": f"{scheme}://template/{{id}}/data", "name": "data"}
        return {"resourceTemplates": [template], **CACHING}

    async def read_resource(request, params):
        if not params.uri.startswith(scheme):
            raise MCPError(types.INVALID_PARAMS, "No such resource")
        item = {"mimeType": "text/plain", "text": f"Text of {params.uri}"}
        if "binary" in params.uri:
            item = {"mimeType": "image/png", "blob": PIXEL}
        return {"contents": [{"uri": params.uri, **item}], **CACHING}

    async def list_prompts(request, params):
        return {"prompts": [{"name": name, "description": name} for name in PROMPTS], **CACHING}

    async def get_prompt(request, params):
        content = PROMPTS[params.name] or text(params.arguments)
        return {"messages": [{"role": "user", "content": content}], "resultType": "complete"}

    async def complete(request, params):
        values = [f"{params.argument.value}-{scheme}"]
        return types.CompleteResult(completion=types.Completion(values=values))

    async def agree(request, params):
        return {}

    server = Server(
        "full",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=agree,
        on_subscriptions_listen=ListenHandler(bus),
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_completion=complete,
    )
    server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, agree)
    return server


async def main():
    async with stdio_server() as streams:
        server = make_server()
        server._request_handlers.pop("server/discover")
        await serve_loop(server, *streams, lifespan_state={})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    asyncio.run(main())
