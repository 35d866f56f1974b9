"""A route says what it takes and gives, so that one table makes the router and the OpenAPI text."""

import re
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from remit.server.errors import HttpError, json_response
from remit.server.shapes import Failure, Streamed

USER = "remit.user"
_PARAMETER = re.compile(r"{(\w+)}")


class Page(Struct):
    limit: Annotated[int, Meta(ge=1, le=500)] = 50
    offset: Annotated[int, Meta(ge=0, le=1_000_000)] = 0


class Endpoint(Struct, frozen=True):
    """The handler takes the request, then the body or the query, then the path's parameters."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    # `Streamed` stands for a stream of events.
    gives: Any
    takes: Any = None
    status: int = 200
    public: bool = False
    # It answers 204 when it has nothing to give.
    may_be_empty: bool = False

    def route(self) -> Route:
        return Route(self.path, self._answer, methods=[self.method])

    async def _answer(self, request: Request) -> Response:
        given = [await self._read(request)] if self.takes else []
        answer = await self.handler(request, *given, **request.path_params)
        return answer if isinstance(answer, Response) else json_response(answer, self.status)

    async def _read(self, request: Request) -> Any:
        try:
            if self.method == "GET":
                return msgspec.convert(dict(request.query_params), self.takes, strict=False)
            return msgspec.json.decode(await request.body(), type=self.takes)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise HttpError(400, f"The request is not valid: {error}") from None


def openapi(endpoints: Sequence[Endpoint], root: str) -> dict[str, Any]:
    kinds = list({Failure, *(k for e in endpoints for k in (e.gives, e.takes) if k)})
    refs, parts = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, refs, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        if kind is not Streamed:
            return {"content": {"application/json": {"schema": schemas[kind]}}}
        data = {"contentMediaType": "application/json", "contentSchema": schemas[kind]}
        event = {"type": "object", "properties": {"data": {"type": "string", **data}}}
        return {"content": {"text/event-stream": {"schema": event}}}

    paths: dict[str, Any] = {}
    for each in endpoints:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in _PARAMETER.findall(each.path)
        ]
        operation: dict[str, Any] = {
            "operationId": each.handler.__name__,
            "summary": each.handler.__doc__,
            "parameters": parameters,
            "responses": {
                str(each.status): {"description": "Success", **content(each.gives)},
                "default": {"description": "An error", **content(Failure)},
            },
        }
        if each.takes and each.method == "GET":
            query = parts[each.takes.__name__]
            parameters += [
                {"name": name, "in": "query", "required": name in query["required"], "schema": kind}
                for name, kind in query["properties"].items()
            ]
        elif each.takes:
            operation["requestBody"] = {"required": True, **content(each.takes)}
        if each.may_be_empty:
            operation["responses"]["204"] = {"description": "There is none"}
        if each.public:
            operation["security"] = []
        paths.setdefault(each.path, {})[each.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Remit", "version": version("remit")},
        "servers": [{"url": root or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(parts.items())),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
