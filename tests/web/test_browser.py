"""A real Chromium on pages that the tests serve. Its start is slow, so each test does a lot."""

import io
import re
import socket

import PIL.Image
import psutil
import pytest

from remit.core.messages import Image
from remit.tools.browser import chromium as browser_chromium
from remit.tools.browser import window as browser_window
from tests.site import Response, require_browser

FORM = """<title>Order</title><h1>Order</h1><form action=/done>
<label>Name <input name=name value=old></label>
<label>Size <select name=size><option value=s>Small<option value=l>Large</select></label></form>
<button onmouseover="out.innerText='hovered'" onclick="confirm('Sure?') && load()">Stock</button>
<button disabled>Sold out</button> <a href=/tab target=_blank>Terms</a> <a href=/zip>Archive</a>
<p id=out></p><div style="height: 3000px"></div>
<script>
const load = async () => out.innerText = await (await fetch('/stock')).text()
onscroll = () => out.innerText = 'scrolled'
onkeyup = event => event.key == 'Escape' && setTimeout(() => out.innerText = 'escaped', 400)
</script>"""


class Browser:
    def __init__(self, gate):
        self.gate = gate
        self.page = ""

    async def __call__(self, name, **arguments):
        """Call a tool and return its text. `on` finds a ref by the words before it."""
        if label := arguments.pop("on", None):
            arguments["ref"] = re.search(rf"{label}.*?\[ref=(\w+)\]", self.page)[1]
        self.result = await self.gate.invoke(f"browser_{name}", arguments)
        if not self.result.is_error:
            self.page = self.result.text
        return self.result.text


@pytest.fixture
def browser(web):
    require_browser()

    async def open_browser(**fields):
        return Browser(await web(**fields))

    return open_browser


def pictures(result):
    images = [part for part in result.content if isinstance(part, Image)]
    return [PIL.Image.open(io.BytesIO(image.data)).convert("RGB") for image in images]


async def test_a_page_is_worked_by_its_refs(browser, site, resolver):
    site.page("/stock", "7 left")
    site.page("/tab", "<h1>Small print")
    site.page("/zip", b"PK\0\0", "application/zip")
    site.page("/done", "<h1>Thanks")
    do = await browser()
    assert "No page is open" in await do("read_page")
    assert 'heading "Order"' in await do("navigate", url=site.page("/", FORM))
    assert "hovered" in await do("action", action="hover", on="Stock")
    assert re.search(r"dialog.*Sure\?.*7 left", await do("click", on="Stock"), re.S)
    await do("action", action="press", value="Escape")
    assert "escaped" in await do("action", action="wait", value="escaped")
    assert "Small print" in await do("click", on="Terms")
    assert 'heading "Order"' in await do("action", action="back")
    assert "Not downloaded" in await do("click", on="Archive")
    assert "scrolled" in await do("action", action="scroll", value="down")
    await do("action", action="select", on="combobox", value="Large")
    assert "Thanks" in await do("type", on="textbox", text='"é" <b>', submit=True)
    assert "/done?name=%22%C3%A9%22+%3Cb%3E&size=l" in site.paths
    assert 'heading "Order"' in await do("action", action="back")
    # Forms and new tabs are what set off Chromium's own services.
    assert resolver.asked == []


async def test_mistakes_name_their_cause_and_the_browser_goes_on(browser, site, monkeypatch):
    monkeypatch.setattr(browser_window, "ACTION_SECONDS", 2)
    do = await browser()
    assert "HTTP 404" in await do("navigate", url=f"{site.url}/missing")
    assert "Cannot find the host" in await do("navigate", url="https://nowhere.test/")
    assert "is a download" in await do("navigate", url=site.page("/z", b"PK", "application/zip"))
    for url in ("javascript:1", "chrome://settings", "view-source:file:///notes.txt"):
        assert "not a valid address" in await do("navigate", url=url)
    await do("navigate", url=site.page("/", FORM))
    assert "no ref 'e999'" in await do("click", ref="e999")
    assert "no ref" in await do("click", ref="e1 >> css=button")
    assert "not enabled" in await do("click", on="Sold out")
    assert "Unknown key" in await do("action", action="press", value="Nonsense")
    assert "up to 30 seconds" in await do("action", action="wait", value="31")
    assert "needs a ref" in await do("action", action="hover")

    lines = "".join(f"<p>line {n}" for n in range(700))
    more = re.search(r"offset=(\d+)", await do("navigate", url=site.page("/long", lines)))
    last = int(re.findall(r"line (\d+)", do.page)[-1])
    assert re.search(r"line (\d+)", await do("read_page", offset=int(more[1])))[1] == str(last + 1)

    # The page freezes when its elements are counted.
    freeze = "<script>Object.defineProperty(document, 'all', {get() { for (;;); }})</script>"
    monkeypatch.setattr(browser_window, "CALL_SECONDS", 1)
    await do("navigate", url=site.page("/stuck", freeze))
    assert "does not respond" in await do("read_page")
    assert await do("close") == "Closed."


async def test_a_page_past_a_limit_is_refused(browser, site, monkeypatch):
    monkeypatch.setattr(browser_chromium, "MAX_PAGE_MB", 400)
    monkeypatch.setattr(browser_window, "MAX_ELEMENTS", 100)
    greedy = "<script>for (a = [];;) a.length < 100 && a.push(new Uint8Array(1e7).fill(1))</script>"
    do = await browser()
    assert "MB of memory" in await do("navigate", url=site.page("/greedy", greedy))
    assert "limit of 100 elements" in await do("navigate", url=site.page("/", "<p>x" * 100))
    assert "small" in await do("navigate", url=site.page("/", "small"))


async def test_screenshots_cookies_and_closing(browser, site):
    before = set(psutil.Process().children(recursive=True))
    page = "<body style='margin: 0; height: 2000px; background: red'>"
    url = site.page("/", page, headers={"Set-Cookie": "seen=1"})
    do = await browser()
    await do("navigate", url=url)
    await do("screenshot")
    [picture] = pictures(do.result)
    assert (picture.size, picture.getpixel((5, 5))) == ((1280, 800), (255, 0, 0))
    await do("navigate", url=url)
    whole = await do.gate.invoke("web_screenshot", {"url": url, "full_page": True})
    assert [picture.height for picture in pictures(whole)] == [1600, 400]
    started = set(psutil.Process().children(recursive=True)) - before
    await do("close")
    assert started and psutil.wait_procs(started, timeout=30)[1] == []
    await do("navigate", url=url)
    cookies = [request.headers["Cookie"] for request in site.requests if request.path == "/"]
    assert cookies == [None, "seen=1", None, None]


REACHING_OUT = """<title>start</title>
<link rel=stylesheet href=TO/style><link rel=prefetch href=TO/prefetch>
<script src=TO/script></script><img src=TO/image><img src=/redirect><iframe src=TO/frame></iframe>
<a href=TO/link>Leave</a><p id=out></p>
<script>
navigator.sendBeacon('TO/beacon')
const ends = [fetch('TO/fetch', {mode: 'no-cors'}).catch(() => 0)]
const worker = `fetch('TO/worker', {mode: 'no-cors'}).finally(() => postMessage(0))`
ends.push(new Promise(end => new Worker(URL.createObjectURL(new Blob([worker]))).onmessage = end))
ends.push(new Promise(end => new WebSocket('TO/socket'.replace('http', 'ws')).onclose = end))
const call = new RTCPeerConnection({iceServers: [{urls: 'stun:127.0.0.1:UDP'}]})
call.createDataChannel('')
ends.push(new Promise(end => call.onicecandidate = end))
call.setLocalDescription()
Promise.all(ends).then(() => out.innerText = 'all ended')
</script>"""


async def test_all_that_a_page_loads_obeys_the_grant(browser, site, other):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        page = REACHING_OUT.replace("TO", other.url).replace("UDP", str(udp.getsockname()[1]))
        url, redirect = site.page("/", page), site.redirect("/redirect", f"{other.url}/redirected")
        do = await browser(approver=lambda request: True)
        assert f"{other.host} is a private address" in await do("navigate", url=url)
        assert "all ended" in await do("action", action="wait", value="all ended")
        assert "private_hosts" in await do("click", on="Leave")
        await do("navigate", url=redirect)
        assert do.result.refusal.rule == "private_hosts"
        assert other.requests == []

        # The control: once the user approves the other site, the same page does reach it.
        await do("navigate", url=other.url)
        await do("navigate", url=url)
        await do("action", action="wait", value="all ended")
        kinds = "style script image redirected frame beacon fetch worker socket"
        assert {f"/{kind}" for kind in kinds.split()} <= set(other.paths)
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)

    site.route("/login", lambda _: Response("", status=401, headers={"WWW-Authenticate": "Basic"}))
    await do("navigate", url=f"{site.url}/login")
    assert not any("uthorization" in str(request.headers) for request in site.requests)


async def test_files_obey_the_grant(browser, workspace, tmp_path):
    outside = tmp_path / "outside.html"
    for path in (outside, workspace / "hidden.html"):
        path.write_text("<title>DUMMY</title>DUMMY")
    (workspace / "link.html").symlink_to(outside)
    (workspace / "open.html").write_text("in the open")
    frames = ("open.html", "hidden.html", "link.html", outside.as_uri())
    (workspace / "my page.html").write_text(
        "".join(f"<iframe src={name}></iframe><object data={name}></object>" for name in frames)
        + f"<a href={outside.as_uri()}>Here</a> <a href={outside.as_uri()} target=_blank>Tab</a>"
    )
    do = await browser(paths={"hide": ["hidden.html"]})
    await do("navigate", url=outside.as_uri())
    assert do.result.refusal.rule == "paths.read"
    page = (workspace / "my page.html").as_uri()
    seen = await do("navigate", url=page)
    assert "in the open" in seen and "paths.hide" in seen and "paths.read" in seen
    for name, arguments in [
        ("click", {"on": "Here"}),
        ("click", {"on": "Tab"}),
        ("action", {"on": "Here", "action": "press", "value": "Control+Enter"}),
    ]:
        await do("navigate", url=page)
        seen += await do(name, **arguments) + await do("action", action="wait", value="0.2")
    assert "DUMMY" not in seen

    # No masking of the result would catch this value, so the page itself must get the copy.
    (workspace / "app.env").write_text("window.user = 'ada'\nwindow.password = 'tiger'\n")
    script = "<script src=app.env></script><script>document.write(user, '/', password)</script>"
    (workspace / "env.html").write_text(script)
    assert "ada/remit-secret-" in await do("navigate", url=(workspace / "env.html").as_uri())


SENDING = """<form action=/get><input name=q aria-label=Query></form>
<form action=/post method=post><input name=action value=1>
<button name=b value=2>Post</button></form>
<form id=quiet action=/script method=post></form><button onclick="quiet.submit()">Script</button>
<button onclick="fetch('/fetch', {method: 'DELETE'})">Fetch</button><a href=/next>Next</a>
<script>fetch('/load', {method: 'POST'})</script>"""


async def test_under_read_only_a_page_submits_only_what_the_user_approves(browser, site):
    asked, answer = [], False
    use = await browser(
        read_only=True, approver=lambda question: asked.append(question.preview) or answer
    )
    url = site.page("/", SENDING)
    assert "Not sent (rule `read_only`" in await use("navigate", url=url)
    assert "said no" in await use("type", on="Query", text="a", submit=True)
    for button in ("Post", "Script", "Fetch"):
        assert "rule `read_only`" in await use("click", on=button)
    await use("click", on="Next")
    sent = ("GET {}/get", "POST {}/post", "POST {}/script", "DELETE {}/fetch")
    assert asked == [each.format(site.url) for each in sent]
    assert set(site.paths) - {"/favicon.ico"} == {"/", "/next"}
    answer = True
    site.page("/post", "Thanks")
    await use("navigate", url=url)
    await use("click", on="Fetch")
    assert "Thanks" in await use("click", on="Post")
    written = [(each.path, each.body) for each in site.requests if each.method != "GET"]
    assert (written, len(asked)) == ([("/fetch", b""), ("/post", b"action=1&b=2")], 6)
