"""The files that no agent may read, and those that none may change, whatever its profile says."""

import os
from collections.abc import Iterable
from pathlib import Path

from remit.core.folders import xdg_home
from remit.core.patterns import covers
from remit.core.settings import Folders
from remit.policy.limits import BUILT_IN, Limits, Rule
from remit.policy.paths import fold, hidden_paths, split

# These hold an agent's limits, or code that later runs outside any sandbox.
PROTECTED = (
    "**/.remit",
    "**/.agents",
    "**/.claude",
    "**/.codex",
    "**/.cursor",
    "**/.gemini",
    "**/.gptme",
    "**/.opencode",
    "**/opencode.json",
    "**/opencode.jsonc",
    "**/.github/agents",
    "**/.github/hooks",
    "**/.mcp.json",
    "**/.vscode/mcp.json",
    "**/.gitconfig",
    "**/.git/**/hooks",
    "**/.git/**/config",
    "**/.git/**/config.worktree",
    "**/.git/**/commondir",
)
# Each has a plain name after its `**`, which rules out most paths at once.
_PROTECTED = [pattern.split("/") for pattern in PROTECTED]
# Below the home folder.
CREDENTIALS = (
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".docker/config.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    "Library/Keychains",
)
# Below the XDG config folder.
CONFIG_CREDENTIALS = ("gcloud", "gh", "git/credentials", "remit/config.toml", "remit/mcp.json")
# Profiles are looked up here too, though the folder may hold ordinary code as well.
AGENT_FILES = ("agents/*.yaml", "agents/*.yml")
# Where a process's keys can be read.
PROCESS_SECRETS = ("/proc/**/environ", "/proc/**/mem", "/proc/**/cmdline", "/proc/kcore")


def is_protected(relative_path: str) -> bool:
    names = split(fold(relative_path))
    # A `.git` file points git at another folder's hooks and config.
    return names[-1:] == [".git"] or any(p[1] in names and covers(p, names) for p in _PROTECTED)


def built_in_limits(
    workspace: str, folders: Folders, stored: Iterable[str], loaded: Iterable[str | Path]
) -> Limits:
    """Hide credentials and what Remit has `stored`, and protect the files that it has `loaded`."""
    home, config = Path.home(), xdg_home("XDG_CONFIG_HOME", ".config")
    secret = [*(home / name for name in CREDENTIALS), *(config / n for n in CONFIG_CREDENTIALS)]
    own = [folders.config, folders.cache, config / "git", *loaded]
    agent_files = (Rule(pattern, BUILT_IN, implicit=True) for pattern in AGENT_FILES)
    return Limits(
        hide=implicit_rules([*secret, folders.data, *stored], workspace),
        protect=(*implicit_rules(own, workspace), *agent_files),
    )


def process_secrets(limits: Limits) -> Limits:
    """Hide other processes' keys from an agent whose `paths.read` reaches /proc."""
    patterns = (pattern for allowed in limits.read for pattern in allowed.patterns)
    if not any(pattern == "/" or pattern.startswith(("/proc", "/*")) for pattern in patterns):
        return Limits()
    return Limits(hide=tuple(Rule(each, BUILT_IN, implicit=True) for each in PROCESS_SECRETS))


def implicit_rules(
    paths: Iterable[str | Path], workspace: str, source: str = BUILT_IN
) -> tuple[Rule, ...]:
    forms = (form for path in paths for form in hidden_paths(os.fspath(path), workspace))
    return tuple(Rule(form, source, implicit=True) for form in dict.fromkeys(forms))
