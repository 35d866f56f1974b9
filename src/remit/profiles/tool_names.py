"""Each product's tool names, in lower case, and the Remit tools that do no more than they do."""

type Table = dict[str, tuple[str, ...]]


def _table(rows: dict[str, str]) -> Table:
    """Both sides are names parted by spaces. An empty right side means no equivalent."""
    return {
        name: tuple(f"tool::{tool}" for tool in tools.split())
        for names, tools in rows.items()
        for name in names.split()
    }


SHELL = "tool::shell_exec"
EDITS = ("tool::file_write", "tool::file_edit", "tool::apply_patch")
_AGENTS = "agent_spawn agent_wait agent_send agent_cancel agent_list"
_SEARCH = "file_search file_glob file_list"

CLAUDE = _table(
    {
        "read notebookread": "file_read",
        "ls": "file_list",
        "glob": "file_glob file_list",
        "grep": "file_search",
        "write": "file_write",
        "edit multiedit": "file_edit",
        "bash": "shell_exec",
        "webfetch": "web_fetch",
        "websearch": "web_search",
        "todowrite taskcreate taskupdate": "todo_write",
        "agent task": _AGENTS,
        "askuserquestion": "ask_user",
        "skill": "skill_load",
        "notebookedit bashoutput killshell killbash powershell lsp todoread taskget tasklist": "",
        "taskoutput taskstop exitplanmode enterplanmode slashcommand toolsearch sendmessage": "",
    }
)

# GitHub's aliases, then VS Code's tools, which may follow their set's name and a slash.
COPILOT = _table(
    {
        "read readfile view": "file_read",
        "search codebase": _SEARCH,
        "edit editfiles": "file_write file_edit",
        "execute shell powershell runcommands runinterminal": "shell_exec",
        "web": "web_search web_fetch",
        "agent custom-agent runsubagent": _AGENTS,
        "todo todos": "todo_write",
        "textsearch": "file_search",
        "filesearch": "file_glob",
        "listdirectory": "file_list",
        "createfile": "file_write",
        "runtests": "code_test",
        "fetch": "web_fetch",
        "askquestions": "ask_user",
        "changes problems usages githubrepo runtasks testfailure findtestfiles searchresults": "",
        "terminallastcommand terminalselection opensimplebrowser vscodeapi extensions vscode": "",
    }
)
COPILOT_SETS = ("read", "search", "edit", "execute", "web", "agent", "vscode", "browser")
COPILOT_OLD_SETS = ("runcommands", "runtasks", "runnotebooks", "new")

# Permission names. `edit` covers every way to change a file.
OPENCODE = _table(
    {
        "read": "file_read",
        "list": "file_list",
        "glob": "file_glob",
        "grep": "file_search",
        "edit": "file_write file_edit apply_patch",
        "bash": "shell_exec",
        "webfetch": "web_fetch",
        "websearch": "web_search",
        "todowrite": "todo_write",
        "task": _AGENTS,
        "question": "ask_user",
        "skill": "skill_load",
        "lsp todoread codesearch doom_loop external_directory": "",
    }
)
OPENCODE_EDITS = _table(
    {"write": "file_write", "edit multiedit": "file_edit", "patch apply_patch": "apply_patch"}
)

# Codex has no list of tools. These are the settings that turn one off.
CODEX = _table(
    {
        "always": "file_write file_edit apply_patch",
        "update_plan": "todo_write",
        # Codex reads files through its shell.
        "shell_tool": f"shell_exec file_read {_SEARCH}",
        "web_search": "web_search",
        "multi_agent": _AGENTS,
    }
)
# The names that Codex's hooks match.
CODEX_HOOK_TOOLS = {
    **dict.fromkeys(("apply_patch", "edit", "write"), CODEX["always"]),
    **dict.fromkeys(("bash", "shell", "exec_command", "shell_command"), CODEX["shell_tool"]),
    **dict.fromkeys(("spawn_agent", "agent"), CODEX["multi_agent"]),
    "update_plan": CODEX["update_plan"],
}

# gptme's names that are not also Remit's groups.
GPTME = _table({"append": "", "tmux": "", "todo": "todo_write", "choice": "ask_user"})

# Whoever takes away a tool means these too, should a profile that extends the file list them.
ALSO_DENIED = _table(
    {
        "tool::file_write": "apply_patch file_move file_delete",
        "tool::file_edit": "apply_patch",
        "tool::shell_exec": "python_exec",
        "tool::web_fetch": "http_request",
    }
)


def all_of(table: Table) -> list[str]:
    """What "every tool" is in that product: its own, and those of MCP servers."""
    return [*dict.fromkeys(tool for tools in table.values() for tool in tools), "mcp::*"]
