"""What `remit mcp config` prints, beside the entry itself."""

import shlex

from remit.app import App


def test_the_command_for_http_serves_the_same_profile_and_port(cli, workspace):
    done = cli("mcp", "config", "cursor", "--http", "--port", "9000", "-p", "explorer")
    command = shlex.split(done.stderr.splitlines()[-1])
    assert command[:6] == ["remit", "mcp", "-p", "explorer", "--workspace", str(workspace)]
    assert {"--http", "--port=9000"} <= set(command)


def test_a_project_that_lists_the_http_gateway_is_not_served_its_own_tools(cli, workspace):
    (file := workspace / ".mcp.json").write_text(
        cli("mcp", "config", "claude-code", "--http").stdout
    )
    assert "/mcp" in file.read_text()
    assert App(workspace, mcp_configs=[file]).mcp_servers.servers == []


def test_no_entry_is_printed_for_a_gateway_that_cannot_start(cli, tmp_path):
    (file := tmp_path / "broken.json").write_text("{oops")
    done = cli("mcp", "config", "cursor", "--mcp-config", file)
    assert (done.returncode, done.stdout) == (2, "") and "not valid JSON" in done.stderr

    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mcp'] = None")
    done = cli("mcp", "config", "cursor", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (2, "") and "`mcp` extra" in done.stderr
