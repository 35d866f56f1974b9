"""Run a jq program. Only the worker process may call this: nothing else can stop libjq."""

import re
from collections.abc import Iterator

import jq

from remit.core.errors import ToolError
from remit.tools.data.json_format import check_depth

# `import` and `include` are legal only before the first definition, so these also shut them out.
_PRELUDE = (
    'def modulemeta: error("modules are not available"); '
    'def input: error("the whole input is already in `.`; JSON Lines are an array"); '
    "def inputs: input; def halt_error: error; def halt_error(status): error; "
    "def debug: .; def debug(message): .; def stderr: .;\n"
)


def run_jq(program: str, data: bytes, prelude: str = "") -> Iterator[bytes]:
    """Yield each result as JSON."""
    try:
        # jq writes the JSON, because the binding would round every number to a float.
        compiled = jq.compile(f"{_PRELUDE}{prelude}({program.strip() or '.'}\n) | tojson")
    except ValueError as error:
        if re.match(r"\s*(import|include)\b", program):
            raise ToolError("jq cannot import or include files here.") from None
        problems = re.findall(r"jq: error: (.*?)(?: at <top-level>.*)?$", str(error), re.M)
        raise ToolError(f"Invalid jq program: {'; '.join(problems[:3]) or error}") from None
    results = iter(compiled.input_text(data.decode()))
    del data
    try:
        for result in results:
            if not isinstance(result, str):
                raise ToolError("Invalid jq program: its parentheses do not pair up.")
            encoded = result.encode()
            check_depth(encoded)
            yield encoded
    except ValueError as error:
        raise ToolError(f"jq failed: {str(error)[:1000]}") from None
