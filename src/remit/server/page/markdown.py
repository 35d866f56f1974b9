"""Turn a model's Markdown into HTML that runs nothing and loads nothing."""

from collections.abc import Callable
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request

from remit.core.calling import call_off_loop
from remit.server.errors import HttpError
from remit.server.routing import Endpoint

MAX_CHARACTERS = 500_000


class Texts(Struct, forbid_unknown_fields=True):
    texts: Annotated[list[str], Meta(max_length=1000)]


@cache
def _renderer() -> Callable[[str], str]:
    import nh3
    from markdown_it import MarkdownIt

    # This preset escapes HTML. An image stays a link, since loading it could send data out.
    parser = MarkdownIt("js-default").disable("image")
    cleaner = nh3.Cleaner(
        tags=nh3.ALLOWED_TAGS - {"img"},
        attributes={"a": {"href"}, "ol": {"start"}, "th": {"align"}, "td": {"align"}},
        set_tag_attribute_values={"a": {"target": "_blank"}},
        url_schemes={"http", "https", "mailto"},
        url_relative="deny",
    )
    # The page allows no inline style. Only a cell's tag can match, since text has `&quot;`.
    return lambda text: cleaner.clean(parser.render(text).replace('style="text-align:', 'align="'))


async def render_markdown(request: Request, body: Texts) -> list[str]:
    """Render Markdown as the page shows it."""
    if sum(map(len, body.texts)) > MAX_CHARACTERS:
        raise HttpError(413, f"The limit is {MAX_CHARACTERS:,} characters of Markdown.")
    rendered: list[str] = await call_off_loop(lambda: list(map(_renderer(), body.texts)))
    return rendered


MARKDOWN = Endpoint("POST", "/markdown", render_markdown, list[str], Texts)
