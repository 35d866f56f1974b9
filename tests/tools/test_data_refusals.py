"""Input that would give a wrong answer or lose data is refused."""

import pytest

HEAD, BODY = "name,city,amount\n", "Al,Rome,10\nBo,Oslo,9\nCy,Bern,1.5\n"
OTHER = "item,colour,left\nhat,red,3\ncap,blue,4\n"


@pytest.fixture
async def call(gate):
    tools = await gate("data")
    return lambda name, **arguments: tools.invoke(name, arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + BODY + "Total,,20.5\n", "Line 5 is labelled 'Total'"),
        (HEAD + BODY + ",Grand total:,20.5\n", "Line 5 is labelled"),
        (HEAD + ",,EUR\n" + BODY, "Line 2 alone has no number"),
        ("Details,,Values\n" + HEAD + BODY, "skip=1"),
        (BODY, "header=false"),
        (HEAD + BODY + "\n" + OTHER, "Line 6 follows a blank row"),
        (HEAD + BODY * 30 + ",,\nStock,,\n" + OTHER, "Line 93 follows a blank row"),
    ],
)
async def test_a_row_that_may_not_be_data_is_refused(call, workspace, text, cause):
    (workspace / "a.csv").write_text(text)
    for tool, arguments in {"csv_parse": {}, "json_query": {"query": "length"}}.items():
        result = await call(tool, path="a.csv", **arguments)
        assert result.is_error and cause in result.text
        assert not (await call(tool, path="a.csv", as_is=True, **arguments)).is_error


@pytest.mark.parametrize(
    "text",
    [
        HEAD + BODY + "Total Energies,Paris,4\nSummer,Nice,\n",
        "country,2023,2024\nPeru,1,2\nChad,3,4\nFiji,5,6\n",
        "name\nAl\nname\nBo\n",
        "id,note\n1,\n2,x\n3,\n",
        HEAD + BODY + "Di,Graz,n/a\nEd,Lund,-\n" + BODY,
        HEAD + BODY + "\n" + BODY,
        "a,b\n\nx,y\n\nz,w\n\nu,v\n",
    ],
)
async def test_a_plain_table_gets_no_note_and_keeps_every_row(call, text):
    details = (await call("csv_parse", text=text)).details
    assert (details["notes"], len(details["value"])) == (
        [],
        len(text.replace("\n\n", "\n").splitlines()) - 1,
    )


async def test_joined_files_give_one_table(call):
    joined = await call("csv_parse", text=HEAD + BODY + "\ufeff" + HEAD + BODY)
    assert (
        joined.details["value"] == (await call("csv_parse", text=HEAD + BODY * 2)).details["value"]
    )
    assert "header were left out, first at line 5" in joined.text


async def test_rows_inside_an_object_are_not_written_as_one_cell(call):
    result = await call("csv_stringify", text='{"rows": [{"a": 1}]}')
    assert result.is_error and "rows under 'rows'" in result.text
    assert (await call("csv_stringify", text='{"a": [1]}')).text == "a\r\n[1]"


@pytest.mark.parametrize(
    ("name", "content", "query", "cause"),
    [
        ("a.csv", HEAD + BODY, "map(select(.amount == 11))", "result is empty"),
        ("a.json", "[1] // why", ".", "comments"),
        ("a.json", '{"users": [1]}', ".user", "result is empty"),
        ("a.json", "[1]", ".[] | select(. > 1)", "result is empty"),
        ("a.yaml", "a: 1  # why\n", ".a = 2", "comments"),
        ("a.yaml", "a: 1\n---\nb: 2\n", ".", "documents"),
        ("a.yaml", "a: [!Ref b]\n", ".", "tags"),
        ("a.yaml", "a: &x 1\nb: *x\n", ".", "anchors"),
        ("a.yaml", "become: yes\n", ".", "what yes means"),
        ("a.yaml", "mode: 0644\n", ".", "what 0644 means"),
    ],
)
async def test_a_rewrite_that_would_lose_the_file_is_refused(
    call, workspace, name, content, query, cause
):
    (workspace / name).write_text(content)
    result = await call("json_transform", path=name, query=query, save_to=f"./{name}")
    assert result.is_error and cause in result.text
    assert (workspace / name).read_text() == content
    assert not (await call("json_transform", path=name, query=query, save_to="b.json")).is_error


async def test_a_yaml_key_that_a_pasted_space_would_turn_into_text_is_refused(call):
    result = await call("yaml_parse", text="a:\n  b:\xa0c")
    assert result.is_error and "Line 2 has a no-break space" in result.text
    assert not (await call("yaml_parse", text="a: |\n  b:\xa0c")).is_error


async def test_plain_yaml_is_rewritten_in_place(call, workspace):
    (workspace / "a.yaml").write_text("a: 1\nb: [true, 'no', c]\n")
    await call("json_transform", path="a.yaml", query=".a = 2", save_to="a.yaml")
    assert (workspace / "a.yaml").read_text() == "a: 2\nb:\n- true\n- 'no'\n- c\n"


async def test_a_file_is_not_named_for_a_format_that_it_does_not_have(call, workspace):
    for arguments in ({"text": HEAD + BODY, "save_to": "a.xlsx"}, {"path": "b.XLSX"}):
        assert "only JSON, CSV and YAML" in (await call("csv_parse", **arguments)).text
    assert not list(workspace.iterdir())
    await call("regex_replace", text="<a/>", pattern="a", replacement="b", save_to="c.xml")
    assert (workspace / "c.xml").read_text() == "<b/>"


async def test_a_group_in_another_dialect_is_refused(call):
    async def replaced(pattern, replacement):
        return (
            await call("regex_replace", text="ab", pattern=pattern, replacement=replacement)
        ).text

    assert r"\g<1>" in await replaced("(a)", "$1x")
    assert r"\g<n>" in await replaced("(?P<n>a)", "${n}")
    assert await replaced("(a)", r"\$1 $\1") == "$1 $ab"
    assert await replaced("a", "$1") == "$1b"
