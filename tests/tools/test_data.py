import asyncio
import csv
import io
import json
import random

import psutil
import pytest
import yaml
from msgspec.structs import replace

from remit.core.errors import ToolError
from remit.core.settings import SandboxSettings
from remit.core.tokens import spec_tokens
from remit.tools.data import json_format as data_json
from remit.tools.data import process as data_process
from remit.tools.data import tools as data

ROWS = [{"id": "007", "name": "Zoë, Z", "price": "1.50"}, {"id": "8", "name": "Al", "price": "-2"}]
CSV = 'id,name,price\n007,"Zoë, Z",1.50\n8,Al,-2\n'


@pytest.fixture
async def tools(gate):
    return await gate("data")


@pytest.fixture
def run(tools):
    async def run(name, **arguments):
        result = await tools.invoke(name, arguments)
        assert not result.is_error, result.text
        return result

    return run


@pytest.fixture
def fails(tools):
    async def fails(name, **arguments):
        result = await tools.invoke(name, arguments)
        assert result.is_error, result.text
        return result.text

    return fails


async def test_a_conversion_goes_from_file_to_file(run, tools, workspace):
    (workspace / "in.csv").write_text(CSV + "9,Bo,3\n" * 10_000)
    await run("csv_parse", path="in.csv", save_to="a.json")
    await run("yaml_stringify", path="a.json", save_to="b.yaml")
    await run("yaml_parse", path="b.yaml", save_to="c.jsonl")
    result = await run("csv_stringify", path="c.jsonl", save_to="out/d.csv")
    assert (workspace / "out/d.csv").read_text() == (workspace / "in.csv").read_text()
    assert result.text == f"Wrote {(workspace / 'out/d.csv').stat().st_size:,} bytes to out/d.csv."
    assert tools.session.receipt.files_changed == ["a.json", "b.yaml", "c.jsonl", "out/d.csv"]
    query = 'map(select(.id == "9").price | tonumber) | add'
    assert (await run("json_query", path="in.csv", query=query)).text == "30000"
    shown = await run("csv_parse", path="in.csv")
    assert shown.text.endswith(
        "},\n[This is only the start. Use save_to to write it all to a file.]"
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CSV.encode("utf-8-sig"), {}),
        (CSV.replace("\n", "\r\n").encode(), {}),
        (CSV.replace("\n", "\r").encode(), {}),
        (CSV.replace("\n", ",,\n").encode() + b",,,,\n", {}),
        (("\n" + CSV.replace("\n", "\n\n")).encode(), {}),
        ("id;name;price\n007;Zoë, Z;1.50\n8;Al;-2".encode(), {}),
        ("sep=|\nid|name|price\n007|Zoë, Z|1.50\n8|Al|-2".encode(), {}),
        ('id, name, price\n007, "Zoë, Z", 1.50\n8, Al, -2'.encode(), {}),
        ("id\tname\tprice\n007\tZoë, Z\t1.50\n8\tAl\t-2".encode("utf-16"), {"encoding": "utf-16"}),
        (CSV.encode("cp1252"), {"encoding": "cp1252"}),
        (("Report,,\n,,\n" + CSV).encode(), {"skip": 2}),
    ],
)
async def test_csv_as_spreadsheets_save_it(run, workspace, content, options):
    (workspace / "a.csv").write_bytes(content)
    assert (await run("csv_parse", path="a.csv", **options)).details["value"] == ROWS


@pytest.mark.parametrize(
    ("tool", "content", "cause"),
    [
        ("csv_parse", CSV.encode("cp1252"), "`encoding`"),
        ("csv_parse", CSV.encode("utf-16"), "`encoding`"),
        ("csv_parse", ("Report\n\n" + CSV).encode(), "skip=2"),
        ("csv_parse", ("Report,,\n" + CSV).encode(), "skip=1"),
        ("csv_parse", (CSV + "1,a,b,c\n").encode(), "Line 4 has 4 cells"),
        ("csv_parse", (CSV + '1,"a,b\n2,c,d\n').encode(), "line 4: a quote is not closed"),
        ("json_parse", b'{ // note\n"a": 1\n"b": 2}', "line 3, column 1"),
        ("json_parse", b'{\n# note\n"a": 1}', "a comment starts with //"),
        ("json_parse", b"[,]", "column 2"),
        ("json_parse", b"```json\n{}\n```", "Markdown fence"),
        ("json_parse", b'{"a": NaN}', "no NaN"),
        ("json_parse", b'{"a": [1', "ends too early"),
        ("json_parse", b'{"a": 1}\n{"a": [1', "ends too early"),
        ("json_parse", b" ", "empty"),
        ("json_parse", '\n"é"'.encode("latin-1"), "Line 2 is not UTF-8"),
        ("json_parse", "{}".encode("utf-16"), "UTF-16"),
        ("json_parse", b"[" * 100_000, "200 levels"),
        ("yaml_parse", b"[" * 100_000, "200 levels"),
        ("yaml_parse", b"a:\n\tb: 1", "line 2: YAML is indented with spaces"),
        ("yaml_parse", b"```yaml\na: 1\n```", "Markdown fence"),
        ("yaml_parse", "a:\xa01\nb: 2".encode(), "Line 1 has a no-break space"),
        ("yaml_parse", b"a: 1\na: 2", "line 2: the key 'a' appears twice"),
        ("yaml_parse", b"a: &a [*a]", "inside itself"),
        ("yaml_parse", b"a: {{ x }}", "Quote values"),
        ("csv_stringify", b"[1, 2]", "array of objects"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_bad_input_names_its_cause_and_loses_nothing(fails, workspace, tool, content, cause):
    (workspace / "in").write_bytes(content)
    (workspace / "out").write_text("old")
    assert cause in await fails(tool, path="in", save_to="out")
    assert (workspace / "out").read_text() == "old"
    assert sorted(path.name for path in workspace.iterdir()) == ["in", "out"]


async def test_odd_headers_and_short_rows_lose_no_cell(run):
    result = await run("csv_parse", text=",a,a\n1,2,3\n4,5")
    assert result.details["value"] == [
        {"column_1": "1", "a": "2", "a_3": "3"},
        {"column_1": "4", "a": "5", "a_3": ""},
    ]
    assert "first at line 3" in result.text
    assert (await run("csv_parse", text="1,5;2,5", header=False, delimiter=";")).details[
        "value"
    ] == [["1,5", "2,5"]]


@pytest.mark.parametrize("tool", ["csv_stringify", "json_transform"])
async def test_text_written_to_csv_never_becomes_a_formula(run, workspace, tool):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]
    values = [*formulas, "-5", -5, "a=b", None, {"a": [True]}]
    query = {"query": "."} if tool == "json_transform" else {}
    text = json.dumps([{"=h": value, "n": 1} for value in values])
    result = await run(tool, text=text, save_to="a.csv", **query)
    rows = csv.reader(io.StringIO((workspace / "a.csv").read_bytes().decode(), newline=""))
    guarded = ["'" + formula for formula in ["=h", *formulas]]
    assert [row[0] for row in rows] == [*guarded, "-5", "-5", "a=b", "", '{"a":[true]}']
    assert "leading ': 9." in result.text


async def test_numbers_keep_their_digits(run):
    text = "[12345678901234567890123,1.10]"
    assert (await run("json_stringify", text=text, indent=0)).text == text
    assert (await run("json_query", text=text, query=".")).text == text
    assert (await run("yaml_stringify", text=text)).text == "- 12345678901234567890123\n- 1.10"
    assert (await run("csv_stringify", text=f"[{text}]")).text.strip() == text[1:-1]


async def test_yaml_values_merges_tags_and_documents(run):
    text = (
        "base: &b {on: no, zip: 007, day: 2024-01-02, time: 12:30, n: +.5, x: 0x1F, q: '1', e: }\n"
        "more: {<<: *b, q: 2}\nref: !Ref a\nrun: !!python/name:os.system x\n---\n[True]\n---\n"
    )
    base = {"on": "no", "zip": "007", "day": "2024-01-02", "time": "12:30", "n": 0.5, "x": 31}
    first = {
        "base": {**base, "q": "1", "e": None},
        "more": {**base, "q": 2, "e": None},
        "ref": {"!Ref": "a"},
        "run": {"tag:yaml.org,2002:python/name:os.system": "x"},
    }
    assert (await run("yaml_parse", text=text)).details["value"] == [first, [True]]


@pytest.mark.parametrize("form", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"])
async def test_a_yaml_alias_bomb_is_refused(fails, form):
    lines = [f"a{n + 1}: &a{n + 1} " + form.format(f"*a{n}") for n in range(60)]
    assert "aliases expand" in await fails("yaml_parse", text="\n".join(["a0: &a0 {a: b}", *lines]))


def random_value(rng, depth):
    texts = [*"\"'\\[]{}:#-, \n\t\ré😀&*!|", "no", "007", "1e3", "~", "<<", "null", "\x85", "1:30"]

    def text():
        return "".join(rng.choices(texts, k=rng.randrange(4)))

    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return text() if kind else rng.choice([None, True, 0, -7, 2**70, 0.5, 1e22, -1e-7])
    inner = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return inner if kind == 2 else {text(): value for value in inner}


async def test_random_values_survive_yaml_for_both_of_its_versions(run):
    rng = random.Random(1)
    for _ in range(200):
        value = [random_value(rng, 4)]
        written = (await run("yaml_stringify", text=json.dumps(value))).text + "\n"
        assert yaml.safe_load(written) == value
        assert (await run("yaml_parse", text=written)).details["value"] == value


def test_depth_is_counted_outside_strings_only(monkeypatch):
    def depth(value):
        inner = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, inner), default=0) if isinstance(value, list | dict) else 0

    monkeypatch.setattr(data_json, "_CHUNK", 7)
    monkeypatch.setattr(data_json, "MAX_DEPTH", 2)
    rng = random.Random(2)
    for _ in range(1000):
        value = random_value(rng, 4)
        try:
            data_json.check_depth(json.dumps(value).encode())
        except ToolError:
            assert depth(value) > 2
        else:
            assert depth(value) <= 2


async def test_a_file_past_the_size_limit_is_not_read(fails, workspace):
    with open(workspace / "big.json", "wb") as file:
        file.truncate(513 << 20)
    assert "over 512 MB" in await fails("json_query", path="big.json", query=".")


async def test_jq_results(run, fails):
    lines = '\ufeff{"a":1}\r\n\r\n{"a":2}\r\n'
    assert (await run("json_query", text=lines, query=".[].a # both")).text == "1\n2"
    assert (await run("json_transform", text=lines, query=".[].a")).details["value"] == [1, 2]
    assert "only the start" in (await run("json_query", text="1", query="repeat(.)")).text
    assert "nope/0 is not defined" in await fails("json_query", text="1", query="nope")
    assert "Cannot index number" in await fails("json_query", text="1", query=".a")


async def test_jq_sees_no_environment_and_no_other_file(run, fails, workspace, home, monkeypatch):
    monkeypatch.setenv("DUMMY_SECRET", "hidden")
    (workspace / "other.json").write_text('"hidden"')
    (workspace / "jq.py").write_text("raise SystemExit(9)")
    monkeypatch.syspath_prepend(workspace)
    assert (await run("json_query", text="1", query="[env, $ENV]")).text == "[{},{}]"
    importing = f'import "other" as $o {{search: "{workspace}"}}; $o'
    assert "cannot import" in await fails("json_query", text="1", query=importing)
    assert "not available" in await fails("json_query", text="1", query='"other" | modulemeta')
    for query in (f". ) | {importing} | ( .", f"module {{}}; {importing}", f"# a\n{importing}"):
        assert "Invalid jq program" in await fails("json_query", text="1", query=query)
    (home / ".jq").write_text('def secret: "hidden";')
    assert "not defined" in await fails("json_query", text="1", query="secret")
    assert "already in" in await fails("json_query", text="1", query="input")


def workers():
    return [p for p in psutil.Process().children() if "data.worker" in " ".join(p.cmdline())]


async def test_an_endless_jq_program_is_stopped(tools, fails, workspace, monkeypatch):
    endless = {"text": "1", "query": "until(false; .)", "save_to": "out.json"}
    call = asyncio.create_task(tools.invoke("json_transform", endless))
    while not workers():
        await asyncio.sleep(0.01)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    monkeypatch.setattr(data.json_transform, "timeout", 0.5)
    assert "did not finish" in await fails("json_transform", **endless)
    assert not workers()
    assert not list(workspace.iterdir())


async def test_one_worker_serves_quick_jobs_until_the_session_ends(
    run, fails, tools, workspace, monkeypatch
):
    monkeypatch.setattr(data_process, "QUICK_SECONDS", 100)
    await run("json_transform", text="[1]", query=".", save_to="a.json")
    [first] = workers()
    assert "Cannot index" in await fails("json_query", path="a.json", query=".a")
    assert (await run("json_query", path="a.json", query="add")).text == "1"
    assert (workers(), first.open_files()) == ([first], [])

    first.kill()
    while first.is_running():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    calls = (run("json_query", text=str(n), query=". + 1") for n in range(3))
    assert [result.text for result in await asyncio.gather(*calls)] == ["1", "2", "3"]
    assert len(workers()) == 1
    await tools.session.aclose()
    assert not workers()


async def test_a_greedy_jq_program_runs_out_of_memory_alone(tools, fails):
    services = tools.session.services
    services.settings = replace(services.settings, sandbox=SandboxSettings(memory_mb=200))
    assert "more than 200 MB" in await fails("json_query", text="1", query='"a" * 1000000000')


async def test_regexes(run, fails):
    assert (await run("regex_test", pattern="(a+)+$", text="a" * 5000 + "b")).text == "false"
    assert (await run("regex_test", pattern="^$", text="")).text == "true"
    found = await run("regex_match", pattern=r"^(?P<k>.)=(\d)?$", text="é=1\r\nb=\r\n")
    assert found.details["value"] == [
        {"line": 1, "match": "é=1", "named": {"k": "é"}, "groups": ["é", "1"]},
        {"line": 2, "match": "b=", "named": {"k": "b"}, "groups": ["b", None]},
    ]
    assert "lookaround" in await fails("regex_test", pattern="(?=a)", text="a")
    assert "no such group" in await fails("regex_replace", pattern="a", replacement=r"\1", text="a")
    assert "either" in await fails("regex_test", pattern="a")


@pytest.mark.parametrize(
    ("pattern", "replacement", "text", "expected"),
    [
        (r"(\w)=(?P<v>.)", r"\g<v>é\1\n", "a=1", "1éa\n"),
        ("$", ";", "a\nb\n", "a;\nb;\n"),
        ("x*", "-", "éa", "-é-a-"),
        ("^a.*", r"b\nc", "\ufeffa1\r\nd\r\n", "\ufeffb\r\nc\r\nd\r\n"),
        (r"\r", "", "a\r\n", "a\n"),
        ("^b$", r"c\nd", "a\rb\r", "a\rc\rd\r"),
    ],
)
async def test_regex_replace_in_place(run, workspace, pattern, replacement, text, expected):
    (workspace / "a").write_bytes(text.encode())
    await run("regex_replace", pattern=pattern, replacement=replacement, path="a", save_to="a")
    assert (workspace / "a").read_bytes().decode() == expected


async def test_the_data_and_ops_tools_fit_their_token_budgets(gate):
    for profile, budget in (("data", 1500), ("ops", 1200)):
        assert 0 < sum(map(spec_tokens, (await gate(profile)).specs)) <= budget


async def test_rules_bind_the_paths(gate, workspace):
    (workspace / "secret.json").write_text("1")
    (workspace / "link.json").symlink_to("secret.json")
    tools = await gate(tools=["tool::json_*"], read_only=True, paths={"hide": ["secret.json"]})
    assert (await tools.invoke("json_parse", {"text": "1"})).text == "1"
    for arguments, rule in [
        ({"text": "1", "save_to": "a.json"}, "read_only"),
        ({"path": "link.json"}, "paths.hide"),
        ({"path": "../a.json"}, "paths.read"),
    ]:
        assert (await tools.invoke("json_parse", arguments)).refusal.rule == rule


async def test_only_a_call_that_saves_asks_under_confirm_writes(gate, workspace):
    asked = []
    tools = await gate(tools=["tool::json_*"], confirm_writes=True, approver=asked.append)
    assert not (await tools.invoke("json_parse", {"text": "1"})).is_error
    assert (await tools.invoke("json_parse", {"text": "1", "save_to": "a.json"})).refusal
    assert [question.preview for question in asked] == ["Create a.json, from\ntext: 1"]
    assert not (workspace / "a.json").exists()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[?page, a?b, ? c]", ["?page", "a?b", {"c": None}]),
        ("{a: :b, ?c: [::1]}", {"a": ":b", "?c": ["::1"]}),
        ("a: 1\n\t\n\t# note\nb: |\n  x\n  \t\n  \t# y\n", {"a": 1, "b": "x\n\t\n\t# y\n"}),
        ("a: x\u2028y \x85 z", {"a": "x\u2028y \x85 z"}),
        ("a: x &b:c\nb: [\n  3.10,\n]", {"a": "x &b:c", "b": [3.1]}),
    ],
)
async def test_yaml_syntax_is_that_of_version_1_2(run, text, value):
    assert (await run("yaml_parse", text=text)).details["value"] == value


async def test_an_anchor_that_the_yaml_versions_read_differently_is_refused(fails):
    assert "&build:linux" in await fails("yaml_parse", text="a: &build:linux one")


async def test_json_with_comments_gives_the_clean_files_result(run, workspace):
    text = '// "head\n{"paths": {"@/*": ["a/*", "//b,]",],}, /* [ */\r"n": 1.10, // end\r}\n// c'
    (workspace / "tsconfig.json").write_text(text)
    await run("json_stringify", path="tsconfig.json", save_to="a.json", indent=0)
    assert (workspace / "a.json").read_text() == '{"paths":{"@/*":["a/*","//b,]"]},"n":1.10}\n'
    assert "strict JSON forbids" in (await run("json_parse", text=text)).text


ORDERS = "id,zip,total,price\n1,007,9,$5\n2,120,100,$10\n3,020,,$2\n"


@pytest.mark.parametrize(
    ("query", "result"),
    [
        ("max_by(.total)", '{"id":2,"zip":"120","total":100,"price":"$10"}'),
        ("min_by(.total).id", "1"),
        ("map(.total) | [add, min, max]", "[109,9,100]"),
        ("map(select(.total < 50).id)", "[1]"),
        ("sort_by(.zip) | map(.zip)", '["007","020","120"]'),
        ('map(select(.id == "2" or .total == "").id)', "[2,3]"),
        ('map(select(.id | IN("1")).id)', "[1]"),
        ("map(.price[1:] | tonumber) | add", "17"),
        ('.[0] | .price + " each"', '"$5 each"'),
    ],
)
async def test_a_csv_column_of_numbers_is_numbers_in_jq(run, workspace, query, result):
    (workspace / "a.csv").write_text(ORDERS)
    assert (await run("json_query", path="a.csv", query=query)).text == result


@pytest.mark.parametrize("cells", [("$5", "$10"), ("9", "n/a"), ("1,5", "10"), ("1.234", "999")])
async def test_jq_never_computes_with_numbers_that_are_text(fails, workspace, cells):
    (workspace / "a.csv").write_text("id;n\n1;{0}\n2;{0}\n3;{1}\n".format(*cells))
    for query in ("max_by(.n)", "sort_by([.n])", "map(.n > 5)", "map(.n * 2)", "map(.n) | add"):
        assert "tonumber" in await fails("json_query", path="a.csv", query=query)


@pytest.mark.parametrize("day", ["31/01/2024", "31.01.2024", "31 Jan 2024"])
async def test_jq_does_not_order_day_first_dates_as_text(fails, workspace, day):
    (workspace / "a.csv").write_text(f"id,day\n1,{day}\n")
    assert "strptime" in await fails("json_query", path="a.csv", query="max_by(.day)")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_rewriting_a_csv_changes_only_the_cells_that_were_set(run, workspace, end):
    rows = [
        '\ufeff;"name";phone;rate;',
        '1;"Al";+44 20 7946;1.50;',
        "2;Bo;+44 161 496;1e-05;",
        '3;"two\nlines";=A1;0.0000001;',
    ]
    (workspace / "a.csv").write_bytes("".join(row + end for row in rows).encode())
    await run("json_transform", path="a.csv", query='.[1].name = "=B2"', save_to="a.csv")
    expected = "".join(row + end for row in rows).replace("Bo", "'=B2")
    assert (workspace / "a.csv").read_bytes().decode() == expected
    await run("json_transform", path="a.csv", query="map({phone, rate})[:2]", save_to="b.tsv")
    rest = ["\ufeffphone\trate", "+44 20 7946\t1.50", "+44 161 496\t1e-05", ""]
    assert (workspace / "b.tsv").read_bytes().decode() == end.join(rest)


async def test_untouched_cells_of_a_changed_csv_row_keep_their_quotes(run, workspace):
    (workspace / "a.csv").write_text('"id","say",n,"zip"\n"1","a ""b""",1,"007"\n')
    await run("json_transform", path="a.csv", query='map(.new = "x,y")', save_to="a.csv")
    expected = '"id","say",n,"zip",new\n"1","a ""b""",1,"007","x,y"\n'
    assert (workspace / "a.csv").read_text() == expected


async def test_the_cell_that_makes_a_column_text_is_named(fails, workspace):
    (workspace / "a.csv").write_text("id,n\n1,9\n2,#REF!\n3,100\n")
    assert 'holds "#REF!"' in await fails("json_query", path="a.csv", query="max_by(.n)")
