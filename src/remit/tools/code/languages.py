"""What counts as a definition, a call and a branch in each language, as tree-sitter queries.

A definition is captured under its kind, with its `@name`, and in Go a method's `@owner`.
"""

from typing import NamedTuple


class Language(NamedTuple):
    name: str
    # `module:function` that gives the grammar.
    grammar: str
    definitions: str
    calls: str
    branches: str


_PYTHON = Language(
    "Python",
    "tree_sitter_python:language",
    """
    (function_definition name: (_) @name) @function
    (class_definition name: (_) @name) @class
    (module (expression_statement (assignment left: (identifier) @name)) @variable)
    """,
    """
    (call function: [(identifier) @call (attribute attribute: (_) @call)])
    (decorator [(identifier) @call (attribute attribute: (_) @call)])
    """,
    """
    [(if_statement) (elif_clause) (for_statement) (while_statement) (except_clause) (case_clause)
     (conditional_expression) (boolean_operator) (for_in_clause) (if_clause)] @branch
    """,
)

_FUNCTION_VALUE = "[(arrow_function) (function_expression) (generator_function)]"
_TOP_VARIABLE = "(lexical_declaration (variable_declarator name: (identifier) @name) @variable)"
_JAVASCRIPT = Language(
    "JavaScript",
    "tree_sitter_javascript:language",
    f"""
    (function_declaration name: (_) @name) @function
    (generator_function_declaration name: (_) @name) @function
    (method_definition name: (_) @name) @function
    (class_declaration name: (_) @name) @class
    (variable_declarator name: (identifier) @name value: {_FUNCTION_VALUE}) @function
    (pair key: (property_identifier) @name value: {_FUNCTION_VALUE}) @function
    (assignment_expression
      left: (member_expression property: (_) @name) right: {_FUNCTION_VALUE}) @function
    (class_body (_ (property_identifier) @name value: {_FUNCTION_VALUE}) @function)
    (program {_TOP_VARIABLE})
    (export_statement {_TOP_VARIABLE})
    """,
    """
    (call_expression function: [(identifier) @call (member_expression property: (_) @call)])
    (new_expression constructor: [(identifier) @call (member_expression property: (_) @call)])
    """,
    """
    [(if_statement) (for_statement) (for_in_statement) (while_statement) (do_statement)
     (switch_case) (catch_clause) (ternary_expression)] @branch
    (binary_expression operator: ["&&" "||" "??"] @branch)
    """,
)
_TYPESCRIPT = _JAVASCRIPT._replace(
    name="TypeScript",
    grammar="tree_sitter_typescript:language_typescript",
    definitions=_JAVASCRIPT.definitions
    + """
    (abstract_class_declaration name: (_) @name) @class
    (interface_declaration name: (_) @name) @type
    (type_alias_declaration name: (_) @name) @type
    (enum_declaration name: (_) @name) @type
    (internal_module name: (_) @name) @module
    (function_signature name: (_) @name) @function
    (method_signature name: (_) @name) @function
    (abstract_method_signature name: (_) @name) @function
    """,
)
_JSX_CALLS = """
    (jsx_opening_element name: (identifier) @call)
    (jsx_self_closing_element name: (identifier) @call)
"""
_JSX = _JAVASCRIPT._replace(calls=_JAVASCRIPT.calls + _JSX_CALLS)
_TSX = _TYPESCRIPT._replace(grammar="tree_sitter_typescript:language_tsx", calls=_JSX.calls)

_GO = Language(
    "Go",
    "tree_sitter_go:language",
    """
    (function_declaration name: (_) @name) @function
    (method_declaration
      receiver: (parameter_list (parameter_declaration type: (_) @owner)) name: (_) @name) @function
    (method_elem name: (_) @name) @function
    (type_spec name: (_) @name) @type
    (type_alias name: (_) @name) @type
    (source_file (const_declaration (const_spec name: (_) @name) @variable))
    (source_file (var_declaration (var_spec name: (_) @name) @variable))
    (source_file (var_declaration (var_spec_list (var_spec name: (_) @name) @variable)))
    """,
    """
    (call_expression function: [(identifier) @call (selector_expression field: (_) @call)])
    (composite_literal type: [(type_identifier) @call (qualified_type name: (_) @call)])
    """,
    """
    [(if_statement) (for_statement) (expression_case) (type_case) (communication_case)] @branch
    (binary_expression operator: ["&&" "||"] @branch)
    """,
)

_RUST_CALLEE = """
    [(identifier) @call (field_expression field: (_) @call) (scoped_identifier name: (_) @call)]
"""
_RUST = Language(
    "Rust",
    "tree_sitter_rust:language",
    """
    (function_item name: (_) @name) @function
    (function_signature_item name: (_) @name) @function
    (macro_definition name: (_) @name) @macro
    (struct_item name: (_) @name) @type
    (enum_item name: (_) @name) @type
    (union_item name: (_) @name) @type
    (trait_item name: (_) @name) @type
    (type_item name: (_) @name) @type
    (impl_item type: (_) @name) @impl
    (mod_item name: (_) @name) @module
    (const_item name: (_) @name) @variable
    (static_item name: (_) @name) @variable
    """,
    f"""
    (call_expression function: {_RUST_CALLEE})
    (generic_function function: {_RUST_CALLEE})
    (macro_invocation macro: (identifier) @call)
    (struct_expression name: (type_identifier) @call)
    (token_tree (identifier) @call . (token_tree))
    """,
    """
    [(if_expression) (for_expression) (while_expression) (match_arm)] @branch
    (binary_expression operator: ["&&" "||"] @branch)
    """,
)

BY_SUFFIX = {
    **dict.fromkeys(["py", "pyi"], _PYTHON),
    **dict.fromkeys(["js", "jsx", "mjs", "cjs"], _JSX),
    **dict.fromkeys(["ts", "mts", "cts"], _TYPESCRIPT),
    "tsx": _TSX,
    "go": _GO,
    "rs": _RUST,
}
SOURCE_GLOB = f"*.{{{','.join(BY_SUFFIX)}}}"


def language_of(path: str) -> Language | None:
    return BY_SUFFIX.get(path.rpartition(".")[2])
