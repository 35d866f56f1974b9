import random

import pytest

from remit.tools.code import source as code_source
from tests.tools.file_support import failure, ok, pages, write

SOURCES = {
    "shop.py": '''LIMIT = 3

class Cart:
    # Adds up.
    @cached
    def total(self, items):
        """In cents."""
        return sum(i for i in items if i) if items else 0

def checkout(cart):
    # total() in a comment
    return cart.total([])
''',
    "shop.js": """export const LIMIT = 3;
export class Cart {
  /** Adds up. */
  total(items) {
    for (const i of items) if (i && i.price) return i;
  }
}
export const checkout = (cart) => {
  // total() in a comment
  return cart.total([]);
};
""",
    "shop.ts": """const LIMIT: number = 3;
class Cart {
  /** Adds up. */
  public total(items: Item[]): number {
    for (const i of items) if (i && i.price) return 1;
  }
}
function checkout(cart: Cart) {
  return cart.total([]) + "total()";
}
""",
    "shop.go": """package shop

const LIMIT = 3

type Cart struct{}

// Adds up.
func (c *Cart) total(items []int) int {
	for _, i := range items {
		if i > 0 && i < 9 {
			return i
		}
	}
	return 0
}

func checkout(cart Cart) int { return cart.total(nil) }
""",
    "shop.rs": """const LIMIT: u8 = 3;
struct Cart<T>(T);
impl<T> Cart<T> {
    /// Adds up.
    #[inline]
    fn total(&self, items: &[u8]) -> u8 {
        for i in items { if *i > 0 && *i < 9 { return *i; } }
        0
    }
}
fn checkout(cart: Cart<u8>) { assert_eq!(cart.total(&[]), 0); }
""",
}
SOURCES["shop.tsx"] = SOURCES["shop.ts"]


@pytest.fixture
async def g(gate):
    return await gate(tools=["tool::code_analyze", "tool::code_explain"], read_only=True)


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
async def test_outline_and_explanation_in_each_language(g, workspace, name, saved):
    write(workspace, {name: saved(SOURCES[name])})
    outline = await g.invoke("code_analyze", {"path": name})
    found = {symbol["name"]: symbol["complexity"] for symbol in outline.details["symbols"]}
    assert found == {"LIMIT": None, "Cart": None, "Cart.total": 4, "checkout": 1}
    assert outline.details["lines"] == SOURCES[name].count("\n")
    assert "Syntax error" not in outline.text and "\r" not in outline.text
    definition, calls = (await ok(g, "code_explain", symbol="Cart.total")).split("\n\n")
    assert "Adds up." in definition.splitlines()[1] and "checkout" not in definition
    title, call = calls.splitlines()
    assert title.endswith(": 1") and " in checkout: " in call


async def test_an_outline_gives_lines_and_signatures(g, workspace):
    write(workspace, SOURCES)
    assert (await pages(g, "code_analyze", path="shop.py"))[1:] == [
        "1-1 LIMIT = 3",
        "3-8 class Cart",
        "  6-8 def total(self, items) [4]",
        "10-12 def checkout(cart) [1]",
    ]
    assert "8-11 checkout = (cart) => [1]" in await ok(g, "code_analyze", path="shop.js")


async def test_a_folder_is_outlined_in_pages(g, workspace):
    write(workspace, {f"m{n:03}.py": "def f(): pass\n" for n in range(130)} | {"x.md": ""})
    rows = [row for row in await pages(g, "code_analyze") if row != "Files: Python 130"]
    assert rows == [f"m{n:03}.py (1 line, complexity up to 1) f" for n in range(130)]


async def test_names_may_be_qualified_or_shared(g, workspace):
    write(workspace, SOURCES | {"ui.tsx": "const Page = () => <Cart />;\n"})
    everywhere = await g.invoke("code_explain", {"symbol": "Cart"})
    assert len(everywhere.details["definitions"]) == 6
    assert "Other definitions: 3" in everywhere.text and "ui.tsx:1 in Page" in everywhere.text
    assert "In cents." in await ok(g, "code_explain", symbol="shop.Cart.total()", path="shop.py")
    assert "No definition" in await ok(g, "code_explain", symbol="Basket::total")
    assert "Give a name" in await failure(g, "code_explain", symbol="--files")


async def test_among_more_files_than_are_parsed_the_telling_ones_are(g, workspace, monkeypatch):
    monkeypatch.setattr(code_source, "MAX_FILES", 120)
    common = "class C:\n    def start(self): log()\n"
    last = "def log(): pass\nclass Z:\n    def start(self): pass\n"
    files = {"y.js": "class Y { start() {} }\n", "z.py": last, "zz.py": "c.start()\n"}
    write(workspace, {f"a{n}.py": common for n in range(150)} | files)
    text = await ok(g, "code_explain", symbol="log")
    assert text.startswith("z.py:1-1 log") and "100 of the 151 files" in text
    assert "zz.py:1: c.start()" in await ok(g, "code_explain", symbol="start")
    assert (await ok(g, "code_explain", symbol="Z.start")).startswith("z.py:3-3 Z.start")
    assert (await ok(g, "code_explain", symbol="Y.start")).startswith("y.js:1-1 Y.start")


async def test_a_name_may_start_with_a_sign(g, workspace):
    write(workspace, {"a.js": "class A { #own() {} }\nfunction $get(a) { a.#own(); }\n"})
    assert "a.js:2 in $get" in await ok(g, "code_explain", symbol="A.#own")
    assert (await ok(g, "code_explain", symbol="$get")).startswith("a.js:2-2")


async def test_hidden_code_is_not_seen(gate, workspace):
    write(workspace, {"vault/a.py": "def f(): f('SECRET')\n", "b.py": "f()\n"})
    g = await gate(tools=["tool::code_*"], paths={"hide": ["vault"]})
    assert "vault" not in await ok(g, "code_explain", symbol="f") + await ok(g, "code_analyze")
    assert "paths.hide" in await failure(g, "code_analyze", path="vault/a.py")


async def test_bad_files_name_the_cause(g, workspace):
    files = {"a.txt": "x", "big.py": "#" * (code_source.MAX_BYTES + 1), "wide.py": b"x\0"}
    write(workspace, files | {"broken.py": "def f(): pass\n\ndef g(:\n", "empty.py": ""})
    for path, cause in zip(files, ["not Python", "over 4 MB", "UTF-16"], strict=True):
        assert cause in await failure(g, "code_analyze", path=path)
    assert "Syntax error near line 3" in await ok(g, "code_analyze", path="broken.py")
    assert "0 lines" in await ok(g, "code_analyze", path="empty.py")
    assert "big.py: too large" in await ok(g, "code_analyze")


async def test_deep_nesting_is_survived(g, workspace):
    write(workspace, {"deep.js": "function f() {" * 20_000 + "}" * 20_000})
    assert "function f()" in await ok(g, "code_analyze", path="deep.js")


async def test_a_parse_that_runs_too_long_is_stopped(g, workspace, monkeypatch):
    monkeypatch.setattr(code_source, "MAX_SECONDS", 0.05)
    write(workspace, {"junk.ts": "".join(random.Random(1).choices("<>(){}ab =,;\n", k=200_000))})
    assert "to parse" in await failure(g, "code_analyze", path="junk.ts")


async def test_a_character_may_straddle_the_pieces_that_are_parsed(g, workspace):
    write(workspace, {"a.py": "".join(f"def 名前名前{n}(): pass\n" for n in range(2000))})
    result = await g.invoke("code_analyze", {"path": "a.py"})
    assert [s["name"] for s in result.details["symbols"]] == [f"名前名前{n}" for n in range(2000)]
