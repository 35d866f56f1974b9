"""The built-in tools, by family. Each family's module lists its tools in `TOOLS`.

A module may also have `context(session)`, which returns text for the system prompt, or `None`.
"""


def _ids(names: str, namespace: str = "tool") -> tuple[str, ...]:
    return tuple(f"{namespace}::{name}" for name in names.split())


# The ids stand here too, so that a run imports only the families that its profile names.
FAMILIES: dict[str, tuple[str, ...]] = {
    "files": _ids("file_read file_list file_glob file_search"),
    "edits": _ids("file_write file_edit file_move file_delete apply_patch"),
    "shell": _ids("shell_exec"),
    "python": _ids("python_exec"),
    "code": _ids("code_analyze code_explain code_format code_lint code_test"),
    "git": _ids("git_status git_diff git_log git_show git_blame git_commit"),
    "web": _ids("web_search web_fetch http_request"),
    "browser": _ids(
        "web_screenshot browser_navigate browser_read_page browser_click browser_type"
        " browser_action browser_screenshot browser_close"
    ),
    "desktop": _ids("screenshot computer image_view"),
    "ops": _ids(
        "system_info system_load process_list process_info process_signal disk_usage"
        " disk_largest network_check network_ports network_dns"
    ),
    "data": _ids(
        "json_parse json_stringify json_query json_transform csv_parse csv_stringify"
        " yaml_parse yaml_stringify regex_test regex_match regex_replace"
    ),
    "memory": _ids("store recall search forget", "memory"),
    "knowledge": _ids("kb_list kb_search kb_read"),
    "skills": _ids("skill_load"),
    "chats": _ids("chats_list chats_search chats_read"),
    "subagents": _ids("agent_spawn agent_wait agent_send agent_cancel agent_list"),
    "interaction": _ids("ask_user todo_write"),
    "utility": _ids("time_now hash_compute uuid_generate"),
}
# Where a family's module is not `remit.tools.<family>`.
MODULES = {
    "files": "files.reading",
    "edits": "files.editing",
    "shell": "shell.bash",
    "python": "shell.python",
    "knowledge": "knowledge.documents",
    "skills": "knowledge.skills",
    **{
        name: f"{name}.tools"
        for name in ("code", "git", "web", "browser", "desktop", "ops", "data")
    },
}
