"""The files that no agent may read, and those that none may change, whatever its profile says."""

import os
from collections.abc import Iterable
from pathlib import Path

from remit.core.folders import xdg_home
from remit.core.patterns import covers
from remit.core.settings import Folders
from remit.policy.limits import BUILT_IN, Limits, Rule
from remit.policy.paths import fold, hidden_paths, link_resolver, split

# These hold an agent's limits, or code that later runs outside any sandbox.
_AGENTS = (
    *(".remit", ".agents", ".claude", ".codex", ".cursor", ".gemini", ".gptme", ".opencode"),
    *(".amazonq", ".continue", ".kiro", ".openhands", ".pi", ".qwen", ".roo", ".windsurf"),
    *(".mcp.json", "opencode.json", "opencode.jsonc", ".aider.conf.yml", ".clinerules/hooks"),
    *(".github/agents", ".github/hooks"),
)
_EDITORS = (
    *(".vscode/mcp.json", ".vscode/tasks.json", ".vscode/launch.json", ".vscode/settings.json"),
    *("*.code-workspace", ".devcontainer", ".devcontainer.json", ".zed", ".helix"),
    *(".idea/runconfigurations", ".idea/tools", ".idea/startup.xml", ".idea/watchertasks.xml"),
    *(".exrc", ".vimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el"),
)
_SHELLS = (
    *(".envrc", ".direnv", "mise.toml", ".mise.toml", "mise.local.toml"),
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout"),
)
_VERSION_CONTROL = (
    *(".gitconfig", ".husky", ".githooks", ".pre-commit-config.yaml", ".lefthook", ".hg/hgrc"),
    *("lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml", "lefthook.toml"),
)
IN_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")
# In lower case. Each is protected at any depth.
PROTECTED_NAMES = (*_AGENTS, *_EDITORS, *_SHELLS, *_VERSION_CONTROL)
PROTECTED = (
    *(f"**/{name}" for name in PROTECTED_NAMES),
    *(f"**/.git/**/{name}" for name in IN_GIT_FOLDER),
)
_PROTECTED = [pattern.split("/") for pattern in PROTECTED]
# These rule out most paths at once.
_FIRST_NAMES = frozenset(pattern[1] for pattern in _PROTECTED)
_ENDINGS = tuple(name[1:] for name in _FIRST_NAMES if name.startswith("*"))
# Below the home folder, these start programs too.
_STARTUP = (
    *(".config/nvim", ".config/fish", ".config/direnv", ".config/autostart", ".config/systemd"),
    *(".config/environment.d", ".xprofile", ".emacs.d", ".tmux.conf", "Library/LaunchAgents"),
)
_BROWSERS = ("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge", "Arc")
_HISTORIES = ("bash", "zsh", "sh", "python", "node_repl", "psql", "mysql", "sqlite", "rediscli")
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
_PRIVATE = (
    # Other logins.
    *(".gemini/oauth_creds.json", ".local/share/opencode/auth.json", ".pi/agent/auth.json"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".pip"),
    *(".gem/credentials", ".bundle/config", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".condarc"),
    *(".nuget/NuGet/NuGet.Config", ".composer/auth.json", ".local/share/uv/credentials"),
    *(".terraform.d/credentials.tfrc.json", ".terraformrc", ".vault-token", ".oci", ".s3cfg"),
    *(".boto", ".databrickscfg", ".kaggle", ".my.cnf", ".mylogin.cnf", ".authinfo", ".pki"),
    *(
        ".subversion/auth",
        ".local/share/kwalletd",
        ".Xauthority",
        ".fly",
        ".pulumi/credentials.json",
    ),
    # The profiles of browsers and mail programs, with their cookies and passwords.
    *(".mozilla", ".librewolf", ".thunderbird", ".cache/mozilla", ".cache/google-chrome"),
    *(".cache/chromium", ".var/app", "snap/firefox", "snap/chromium", "snap/brave"),
    *("Library/Cookies", "Library/Safari", "Library/Mail", "Library/Messages"),
    *(f"Library/Application Support/{name}" for name in _BROWSERS),
    # What was typed, passwords included.
    *(f".{name}_history" for name in _HISTORIES),
    *(".history", ".histfile", ".zhistory", ".zsh_sessions", ".bash_sessions", ".viminfo"),
    *(".local/share/fish", ".local/share/atuin", ".ipython/profile_default/history.sqlite"),
)
# Below the XDG config folder.
CONFIG_CREDENTIALS = ("gcloud", "gh", "git/credentials", "remit/config.toml", "remit/mcp.json")
_CONFIG_PRIVATE = (
    *("glab-cli", "hub"),
    *("github-copilot", "op", "Bitwarden", "rclone", "doctl", "sops", "containers/auth.json"),
    *("pip", "pypoetry/auth.toml", "configstore", "helm/registry", "Slack", "discord", "Signal"),
    *(
        "google-chrome",
        "chromium",
        "BraveSoftware",
        "microsoft-edge",
        "vivaldi",
        "opera",
        "mozilla",
    ),
)
# Profiles are looked up here too, though the folder may hold ordinary code as well.
AGENT_FILES = ("agents/*.yaml", "agents/*.yml")
# Where a process's keys can be read.
PROCESS_SECRETS = ("/proc/**/environ", "/proc/**/mem", "/proc/**/cmdline", "/proc/kcore")


def is_protected(relative_path: str) -> bool:
    names = split(fold(relative_path))
    if _FIRST_NAMES.isdisjoint(names) and not any(name.endswith(_ENDINGS) for name in names):
        return False
    # A `.git` file points git at another folder's hooks and config.
    return names[-1:] == [".git"] or any(covers(pattern, names) for pattern in _PROTECTED)


def protected_in_home() -> list[str]:
    home = Path.home()
    return [f"{home}/{name}" for name in (*PROTECTED_NAMES, *_STARTUP) if "*" not in name]


def built_in_limits(
    workspace: str, folders: Folders, stored: Iterable[str], loaded: Iterable[str | Path]
) -> Limits:
    """Hide credentials and what Remit has `stored`, and protect the files that it has `loaded`."""
    home, config = Path.home(), xdg_home("XDG_CONFIG_HOME", ".config")
    secret: list[str | Path] = [f"{home}/{name}" for name in CREDENTIALS]
    secret += [f"{config}/{name}" for name in CONFIG_CREDENTIALS]
    own = [folders.config, folders.cache, config / "git", *loaded]
    secret += [*_in_play(home, _PRIVATE, workspace), *_in_play(config, _CONFIG_PRIVATE, workspace)]
    own += _in_play(home, _STARTUP, workspace)
    agent_files = (Rule(pattern, BUILT_IN, implicit=True) for pattern in AGENT_FILES)
    return Limits(
        hide=implicit_rules([*secret, folders.data, *stored], workspace),
        protect=(*implicit_rules(own, workspace), *agent_files),
    )


def _in_play(folder: Path, names: Iterable[str], workspace: str) -> list[Path]:
    """Each rule slows every check, so outside the workspace only what exists gets one."""
    real = os.path.realpath(folder)
    in_workspace = f"{real}/".startswith(f"{workspace.rstrip('/')}/")
    return [
        folder / name
        for name in names
        if (in_workspace or os.access(f"{real}/{name}", os.F_OK))
        and not f"{workspace}/".startswith(f"{real}/{name}/")
    ]


def process_secrets(limits: Limits) -> Limits:
    """Hide other processes' keys from an agent whose `paths.read` reaches /proc."""
    patterns = (pattern for allowed in limits.read for pattern in allowed.patterns)
    if not any(pattern == "/" or pattern.startswith(("/proc", "/*")) for pattern in patterns):
        return Limits()
    return Limits(hide=tuple(Rule(each, BUILT_IN, implicit=True) for each in PROCESS_SECRETS))


def implicit_rules(
    paths: Iterable[str | Path], workspace: str, source: str = BUILT_IN
) -> tuple[Rule, ...]:
    real = link_resolver()
    forms = (form for path in paths for form in hidden_paths(os.fspath(path), workspace, real))
    return tuple(Rule(form, source, implicit=True) for form in dict.fromkeys(forms))
