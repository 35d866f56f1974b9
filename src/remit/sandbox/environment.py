"""The variables and the private home that commands get."""

import os
from collections.abc import Mapping
from pathlib import Path

from remit.core.patterns import matches
from remit.core.settings import SandboxSettings
from remit.policy.environment import is_provider_key
from remit.policy.grant import Grant
from remit.sandbox import toolchains
from remit.sandbox.paths import within

# A secret can have any name, so only variables known to be harmless go in.
HARMLESS = (
    *("LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES"),
    *("USER", "LOGNAME", "SHELL", "CI", "GIT_AUTHOR_*", "GIT_COMMITTER_*"),
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "MAKEFLAGS", "PKG_CONFIG_PATH"),
    *("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "SDKROOT", "DEVELOPER_DIR", "OMP_NUM_THREADS"),
    *("PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED"),
    *("PYTHONUTF8", "PYTHONWARNINGS", "PYTEST_ADDOPTS", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("PYENV_VERSION", "RBENV_VERSION", "ASDF_*_VERSION", "NODE_ENV", "NODE_OPTIONS", "NODE_PATH"),
    *("RUSTUP_TOOLCHAIN", "RUSTUP_AUTO_INSTALL", "RUSTFLAGS", "RUST_BACKTRACE", "GOFLAGS"),
    *toolchains.CERTIFICATES,
)
# Harmless too, unless the address holds a login.
ADDRESSES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy"),
    *("all_proxy", "no_proxy"),
)


def plain_environment(venv: str) -> dict[str, str]:
    """The user's own variables, without provider keys."""
    env = {name: value for name, value in os.environ.items() if not is_provider_key(name)}
    # Last, so that a cloned project cannot stand in for a command that the user approved.
    path = [*os.get_exec_path(), *([f"{venv}/bin"] if venv else [])]
    return env | _paths(path, venv)


def base_environment(
    grant: Grant, settings: SandboxSettings, scratch: Path, users: Mapping[str, str]
) -> dict[str, str]:
    """What every confined program of a session gets, given the user's variables."""
    direct = not (grant.no_network or grant.hosts)
    wanted = (*HARMLESS, *settings.pass_env)
    starred = [pattern for pattern in wanted if "*" in pattern]
    starts = tuple(pattern.partition("*")[0] for pattern in starred)
    names = [n for n in users if n in wanted or (n.startswith(starts) and matches(n, starred))]
    names = [name for name in names if grant.policy_passes_env(name) or matches(name, HARMLESS)]
    names += filter(grant.passes_env, users) if grant.pass_env else ()
    env = {name: users[name] for name in names if name in HARMLESS or not is_provider_key(name)}
    for name in ADDRESSES:
        if "@" not in users.get(name, "@") and (direct or "_PROXY" not in name.upper()):
            env[name] = users[name]
    env |= toolchains.installed(toolchains.MANAGERS)
    env |= {
        "HOME": f"{scratch}/home",
        "TMPDIR": f"{scratch}/tmp",
        "UV_LINK_MODE": "copy",
    }
    if os.path.isdir(user_base := os.path.expanduser("~/.local/lib")):
        env["PYTHONUSERBASE"] = os.path.dirname(user_base)
    if grant.no_network:
        env |= {"CARGO_NET_OFFLINE": "true", "UV_OFFLINE": "1"}
    if os.geteuid() == 0:
        # As root, tar tries to give files away, which takes a capability.
        env["TAR_OPTIONS"] = "--no-same-owner"
    return env


def project_environment(grant: Grant, venv: str) -> dict[str, str]:
    """Put the project's virtual environment first."""
    path = [*([f"{venv}/bin"] if venv else []), *os.get_exec_path()]
    return _paths(path, venv) | copy_environment(grant, venv)


def copy_environment(grant: Grant, venv: str) -> dict[str, str]:
    """Make a throwaway copy import its own code, though the editable install names the origin."""
    if not (grant.origin and venv):
        return {}
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [
        grant.workspace + path.removeprefix(grant.origin) if within(path, grant.origin) else path
        for path in (*inherited, *toolchains.editable_paths(venv, grant.origin))
    ]
    return {"PYTHONPATH": os.pathsep.join(folders)} if folders else {}


def _paths(path: list[str], venv: str) -> dict[str, str]:
    folders = dict.fromkeys([*path, os.path.dirname(toolchains.OWN_PYTHON)])
    return {"PATH": os.pathsep.join(folders)} | ({"VIRTUAL_ENV": venv} if venv else {})


def unwritable_project(cache: Path) -> dict[str, str]:
    """Send builds and caches elsewhere when the project takes no writes at all."""
    options = f"-o cache_dir={cache}/pytest {os.environ.get('PYTEST_ADDOPTS', '')}"
    return {
        "CARGO_TARGET_DIR": f"{cache}/target",
        "RUFF_CACHE_DIR": f"{cache}/ruff",
        "MYPY_CACHE_DIR": f"{cache}/mypy",
        "COVERAGE_FILE": f"{cache}/coverage",
        "PYTEST_ADDOPTS": options.strip(),
        "GIT_OPTIONAL_LOCKS": "0",
    }
