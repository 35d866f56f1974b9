import gzip
import io
import itertools
import random
import re
import threading

import pytest

from remit.tools.web import client as web_client
from remit.tools.web.paging import part
from tests.site import Response
from tests.web.pdfs import pdf, text_page

GZIP = {"Content-Encoding": "gzip"}
ARTICLE = """<!doctype html><title>Tides</title><meta name=x content=clutter>
<style>p { color: red }</style><script>var secret = 1</script><nav><a href=/>Menu</a></nav>
<h1>High water</h1><p>See the <a href="/table">table</a> &amp; more.
<pre><code>if a &lt; b:
    pass</code></pre><table><tr><th>Day<th>Metres<tr><td>Monday<td>4.2</table>"""


@pytest.fixture
async def fetch(web):
    gate = await web()
    return lambda url, **more: gate.invoke("web_fetch", {"url": url, **more})


async def test_html_becomes_markdown(fetch, site):
    text = (await fetch(site.page("/", ARTICLE))).text
    for kept in ("Tides", "# High water", f"[table]({site.url}/table)", "if a < b:\n    pass"):
        assert kept in text
    assert re.search(r"\| *Monday *\| *4.2 *\|", text)
    assert not re.search("clutter|color|secret|Menu", text)


async def test_exponents_and_text_between_rules_are_kept(fetch, site):
    text = (await fetch(site.page("/", "<hr><p>10<sup>3</sup> l of H<sub>2</sub>O<hr>End"))).text
    assert "10<sup>3</sup> l of H<sub>2</sub>O" in text


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("<p>café".encode("latin-1"), "text/html; charset=ISO-8859-1"),
        ("<meta charset=windows-1252><p>café".encode("cp1252"), "text/html"),
        ("<p>café".encode("utf-16"), "text/html"),
        ("\ufeff<p>café".encode(), None),
        ("café".encode(), "text/plain; charset=nonsense"),
        ('Use <meta charset="iso-8859-1"> café'.encode(), "text/plain"),
        ("café".encode("cp1252"), "text/plain; charset=windows-1252"),
        ("café".encode("utf-16"), "text/plain"),
    ],
)
async def test_the_declared_encoding_is_used(fetch, site, body, content_type):
    text = (await fetch(site.page("/", body, content_type))).text
    assert text.endswith("café") and "<p>" not in text


async def test_headers_that_are_not_ascii_do_no_harm(fetch, site):
    url = site.page("/", "arrived", headers={"Content-Disposition": "inline; filename=é.html"})
    assert "arrived" in (await fetch(url)).text
    assert "not ASCII" in (await fetch(site.redirect("/", "/café"))).text


async def test_a_long_page_comes_in_parts_from_one_download(fetch, site):
    url = site.page("/", "".join(f"<p>line {n}</p>" for n in range(5000)))
    seen, offset = [], 0
    while offset is not None:
        text = (await fetch(url, offset=offset)).text
        seen += re.findall(r"line (\d+)", text)
        more = re.search(r"offset=(\d+)", text)
        offset = more and int(more[1])
    assert seen == [str(n) for n in range(5000)]
    assert len(site.requests) == 1
    assert "past the end" in (await fetch(url, offset=10**6)).text


def test_parts_add_up_to_the_text():
    chance = random.Random(1)
    for _ in range(300):
        text, size = "".join(chance.choices("abc\n", k=chance.randrange(99))), chance.randint(1, 30)
        joined, more = "", True
        while more:
            piece, more, note = part(text, len(joined), size, "tool").partition("\n[For more")
            joined += piece
            assert len(piece) <= size and (not more or f"offset={len(joined)}." in note)
        assert joined == text


async def test_a_pdf_is_read_only_as_far_as_asked(fetch, site):
    pages = [text_page(f"sheet {n} " + "word " * 1000) for n in range(1, 9)]
    url = site.page("/", pdf(*pages, b""), "application/octet-stream")
    text = (await fetch(url)).text
    assert "[Page 1 of 9]\nsheet 1" in text and "sheet 5" not in text
    text = (await fetch(url, offset=30_000)).text
    assert "sheet 8" in text and "may be a scan" in text


async def test_unreadable_bodies_name_the_cause(fetch, site):
    from pypdf import PdfWriter

    writer = PdfWriter(io.BytesIO(pdf(text_page("secret"))))
    writer.encrypt("password")
    writer.write(locked := io.BytesIO())
    cases = {
        "needs a password": Response(locked.getvalue()),
        "PDF cannot be read": Response(b"%PDF-1.4\nrubbish"),
        "image/png, not text": Response(b"\x89PNG\r\n\x1a\n\0\0", "image/png"),
        "Gone fishing": Response("<h1>Gone fishing", status=503),
        "failed": Response("not gzip", headers={"Content-Encoding": "gzip"}),
        "127.0.0.1 failed": Response("cut", headers={"Content-Length": "100"}),
    }
    for cause, response in cases.items():
        result = await fetch(site.route("/", lambda request, response=response: response))
        assert result.is_error and cause in result.text


@pytest.mark.parametrize(
    ("response", "limit"),
    [
        (lambda: Response(b"", headers={"Content-Length": str(10**10)}), "50 MB"),
        (lambda: Response(itertools.repeat(b"x" * 2**20)), "50 MB"),
        (lambda: Response(gzip.compress(b"x" * 2**26, 1), headers=GZIP), "50 MB"),
        (lambda: Response(b"<p>x" * (6 << 20)), "MB of HTML"),
        (lambda: Response(pdf(text_page("x") * 10**6)), "10 MB a page"),
    ],
    ids=["declared", "endless", "compressed", "html", "pdf"],
)
async def test_a_body_past_a_limit_is_refused(fetch, site, response, limit):
    result = await fetch(site.route("/", lambda request: response()))
    assert re.search(limit, result.text)


async def test_deep_nesting_is_not_dropped_in_silence(fetch, site):
    text = (await fetch(site.page("/", "<div>" * 50_000 + "bottom"))).text
    assert "bottom" in text or "depth" in text


async def test_a_silent_server_times_out(fetch, site, monkeypatch):
    monkeypatch.setattr(web_client, "SECONDS", 0.1)
    done = threading.Event()
    result = await fetch(site.route("/", lambda request: done.wait() and Response()))
    done.set()
    assert "took more than 0.1 seconds" in result.text


@pytest.mark.parametrize(
    "url", ["", "file:///notes.txt", "ftp://app.test/", "two words", "http://", "http://\ud800/"]
)
async def test_what_is_not_a_web_address_is_refused(fetch, url):
    result = await fetch(url)
    assert result.is_error and "not a valid address" in result.text


async def test_an_unknown_host_is_named(fetch):
    for url in ("http://nowhere.test/", "nowhere.test/page"):
        assert "Cannot find the host nowhere.test" in (await fetch(url)).text


async def test_every_redirect_is_checked(web, site, other):
    url = site.redirect("/", site.redirect("/next", other.page("/", "private")))
    for fields, rule in [({}, "private_hosts"), ({"hosts": [site.host]}, "hosts")]:
        result = await (await web(**fields)).invoke("web_fetch", {"url": url})
        assert result.refusal.rule == rule
    assert other.requests == []
    approved = await web(approver=lambda request: request.preview == other.host)
    assert (await approved.invoke("web_fetch", {"url": url})).text.endswith("private")


async def test_redirects_that_lead_nowhere_are_explained(fetch, site):
    assert "more than 10 times" in (await fetch(site.redirect("/", "/"))).text
    assert "not a web address" in (await fetch(site.redirect("/", "file:///notes.txt"))).text


def refreshing(content):
    return f'<META HTTP-EQUIV="Refresh" content="{content}"><p>stub'


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (refreshing("0; url=new?a=1&amp;b=2"), "/new?a=1&b=2\narrived"),
        (refreshing("5;URL='/new'"), "/new\narrived"),
        (refreshing("900; url=/new"), "stub"),
        (refreshing("1"), "stub"),
        (refreshing("1; url=/#top"), "stub"),
        (refreshing("0; url=http://["), "stub"),
        (f"<!-- {refreshing('0; url=/new')} -->kept", "kept"),
        (f"<noscript>{refreshing('0; url=/new')}</noscript>kept", "kept"),
    ],
)
async def test_a_quick_meta_refresh_to_another_page_is_followed(fetch, site, page, expected):
    site.page("/new", "arrived")
    assert (await fetch(site.page("/", page))).text.endswith(expected)


async def test_a_meta_refresh_is_checked_as_a_redirect_is(web, fetch, site, other):
    url = site.page("/", refreshing(f"0; url={other.url}"))
    assert (await fetch(url)).refusal.rule == "private_hosts"
    assert "stub" in (await (await web()).invoke("http_request", {"url": url})).text
    assert other.requests == []
    assert "stub" in (await fetch(site.page("/", refreshing("0; url=/b"), "text/plain"))).text
    site.page("/b", refreshing("0; url=/a"))
    assert "more than 10 times" in (await fetch(site.page("/a", refreshing("0; url=/b")))).text
    local = site.page("/", refreshing("0; url=file:///notes.txt"))
    assert "not a web address" in (await fetch(local)).text


async def test_no_proxy_in_the_environment_changes_nothing(web, site, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    site.page("/", "through the check")
    gate = await web(private_hosts=["app.test"])
    # Only the stub resolver, behind the proxy, knows this name.
    result = await gate.invoke("web_fetch", {"url": f"http://app.test:{site.port}/"})
    assert "through the check" in result.text


async def test_a_request_is_sent_as_given(web, site):
    url = site.page("/items", '{"id": 7}', "application/json", 201, {"ETag": "v1"})
    arguments = {"url": url, "method": "POST", "headers": {"X-Key": "k"}, "body": '{"a": "é"}'}
    result = await (await web()).invoke("http_request", arguments)
    [sent] = site.requests
    assert (sent.method, sent.body.decode(), sent.headers["X-Key"]) == ("POST", '{"a": "é"}', "k")
    assert sent.headers["Content-Type"] == "application/json"
    assert re.fullmatch(r'HTTP 201 .*etag: v1.*\n\n\{"id": 7\}', result.text, re.S)
    assert result.details["status"] == 201


async def test_only_get_and_head_pass_read_only(web, site):
    gate, url = await web(read_only=True), site.page("/", "ok")
    writes = [{"method": method} for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS")]
    for more in [*writes, {"headers": {"X-HTTP-Method-Override": "DELETE"}}]:
        assert (await gate.invoke("http_request", {"url": url, **more})).refusal.rule == "read_only"
    for method in ("GET", "HEAD"):
        assert not (await gate.invoke("http_request", {"url": url, "method": method})).is_error
    assert [request.method for request in site.requests] == ["GET", "HEAD"]


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (307, "POST", b"x")])
async def test_credentials_do_not_follow_a_redirect(web, site, other, status, method, body):
    url = site.redirect("/", other.page("/"), status)
    headers = {"Authorization": "Bearer k", "X-Api-Key": "k", "Accept": "text/csv"}
    gate = await web(private_hosts=[site.host, other.host])
    await gate.invoke(
        "http_request", {"url": url, "method": "POST", "headers": headers, "body": "x"}
    )
    [sent] = other.requests
    assert (sent.method, sent.body) == (method, body)
    assert [name for name in headers if name in sent.headers] == ["Accept"]


@pytest.mark.parametrize("headers", [{"X": "a\r\nY: b"}, {"a b": "c"}, {"Host": "other.test"}])
async def test_a_header_stays_one_header(web, site, headers):
    result = await (await web()).invoke("http_request", {"url": site.page("/"), "headers": headers})
    assert result.is_error and "header" in result.text
    assert site.requests == []
