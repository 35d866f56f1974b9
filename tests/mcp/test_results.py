import base64
import io
import random

import PIL.Image
import pytest

from remit.gateway.content import call_result
from remit.mcp_client.images import MAX_BYTES
from remit.mcp_client.results import ServerResult
from tests.mcp.helpers import toy


def answer(*texts, **more):
    return {"content": [{"type": "text", "text": text} for text in texts], **more}


def picture(image, form, label):
    image.save(data := io.BytesIO(), form)
    encoded = base64.b64encode(data.getvalue()).decode()
    return {"content": [{"type": "image", "data": encoded, "mimeType": label}]}


async def test_facts_that_are_only_in_structured_content_reach_the_model(session, configure):
    sent = answer("2 jars", structuredContent={"jars": ["fig", "plum"]})
    async with session(configure(toy=toy())) as gate:
        result = await gate.invoke("toy_answer", {"result": sent})
    assert result.text == '2 jars\n{"jars":["fig","plum"]}'
    assert sent.items() <= call_result(result, "2025-11-25").items()


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{\n  "a": 1,\n  "b": 2\n}'], {"b": 2, "a": 1}),
        (["fig"], {"result": "fig"}),
        (["7"], {"result": 7}),
        (["fig", "plum"], {"result": ["fig", "plum"]}),
    ],
)
def test_structured_content_that_the_text_holds_is_not_repeated(texts, structured):
    assert ServerResult(answer(*texts, structuredContent=structured)).text == "\n".join(texts)


@pytest.mark.parametrize(
    ("form", "label"), [("PNG", "image/jpeg"), ("PNG", "image/x-png"), ("BMP", "image/bmp")]
)
async def test_an_image_gets_its_real_type(form, label):
    result = await ServerResult.read(picture(PIL.Image.new("RGB", (4, 3)), form, label))
    assert result.content[0].media_type == "image/png"
    assert result.content[0].data.startswith(b"\x89PNG")
    assert call_result(result, "2025-11-25")["content"][0]["mimeType"] == "image/png"


@pytest.mark.parametrize("data", ["", "AAAA"])
async def test_data_that_is_no_image_is_not_sent_to_the_model_as_one(data):
    sent = {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}
    result = await ServerResult.read(sent)
    assert result.text == "[An image that cannot be read]"
    assert call_result(result, "2025-11-25")["content"] == sent["content"]


async def test_an_image_is_shrunk_to_a_size_that_providers_take():
    tall = await ServerResult.read(picture(PIL.Image.new("L", (1400, 9000)), "PNG", "image/png"))
    assert PIL.Image.open(io.BytesIO(tall.content[0].data)).size == (311, 2000)
    thin = await ServerResult.read(picture(PIL.Image.new("L", (9000, 1)), "PNG", "image/png"))
    assert PIL.Image.open(io.BytesIO(thin.content[0].data)).size == (2000, 1)
    noise = PIL.Image.frombytes("RGB", (1200, 1200), random.Random(1).randbytes(3 * 1200 * 1200))
    heavy = await ServerResult.read(picture(noise, "BMP", "image/png"))
    assert len(heavy.content[0].data) <= MAX_BYTES
