"""What a command needs from outside the workspace: the system, toolchains and package caches.

A command can write the workspace, so nothing found there is taken at its word: a link or a
`pyvenv.cfg` in it opens another folder only if that folder is plainly a Python installation.
"""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from remit.sandbox.paths import inside_any, within

# Owned by root, and no place for a service's socket.
SYSTEM = ("/usr", "/etc", "/sys", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
MAC_SYSTEM = ("/System", "/Library", "/Applications", "/private/var/db", "/private/var/select")
EXTRAS = ("/opt", "/etc/resolv.conf", "/etc/localtime", "/home/linuxbrew/.linuxbrew")
# Root owns these, so it could read them even with no capabilities.
SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab"),
    *("/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt"),
    *("/etc/wireguard", "/etc/NetworkManager/system-connections", "/etc/kubernetes"),
    *("/etc/apt/auth.conf", "/etc/apt/auth.conf.d"),
)

# The variable that names each, and its usual place. Commands have another home, so it is set.
MANAGERS = {
    "PYENV_ROOT": "~/.pyenv",
    "NVM_DIR": "~/.nvm",
    "RUSTUP_HOME": "~/.rustup",
    "RBENV_ROOT": "~/.rbenv",
    "VOLTA_HOME": "~/.volta",
    "ASDF_DATA_DIR": "~/.asdf",
    "SDKMAN_CANDIDATES_DIR": "~/.sdkman/candidates",
    "MISE_DATA_DIR": "$XDG_DATA_HOME/mise",
    "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
    "PLAYWRIGHT_BROWSERS_PATH": "$XDG_CACHE_HOME/ms-playwright",
    "GRADLE_RO_DEP_CACHE": "~/.gradle/caches",
    "JAVA_HOME": "",
    "GOROOT": "",
}
CACHES = {
    "CARGO_HOME": "~/.cargo",
    "GOMODCACHE": "~/go/pkg/mod",
    "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
    "PIP_CACHE_DIR": "$XDG_CACHE_HOME/pip",
    "npm_config_cache": "~/.npm",
    "MPLCONFIGDIR": "$XDG_CACHE_HOME/matplotlib",
    "MAVEN_REPOSITORY": "~/.m2/repository",
}
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
)
_XDG = {"$XDG_DATA_HOME": "~/.local/share", "$XDG_CACHE_HOME": "~/.cache"}
_LIBS = ("lib", "lib64")
_PREFIX_PARTS = ("bin", *_LIBS, "libexec", "include")

# Not the virtual environment's link to it, which may lie where a command can replace it.
OWN_PYTHON = os.path.realpath(sys.executable)
_LARGEST_INDEX = 64 << 20


def installed(table: dict[str, str]) -> dict[str, str]:
    """Return the table's folders that exist here, by variable."""
    found = {}
    for variable, usual in table.items():
        base, slash, rest = usual.partition("/")
        if base in _XDG:
            base = os.environ.get(base[1:]) or _XDG[base]
        folder = os.path.expanduser(os.environ.get(variable) or base + slash + rest)
        if os.path.isabs(folder) and os.path.isdir(folder):
            found[variable] = folder
    return found


def _is_trusted(folder: str, workspaces: list[str]) -> bool:
    """Tell whether a folder on PATH is one that no command can have written."""
    return os.path.isabs(folder) and not any(
        inside_any(form(folder), workspaces) for form in (os.path.normpath, os.path.realpath)
    )


def host_program(name: str, workspace: str) -> str | None:
    """Find a program to run outside the sandbox."""
    for folder in os.get_exec_path():
        if os.access(f"{folder}/{name}", os.X_OK) and _is_trusted(folder, [workspace]):
            return f"{folder}/{name}"
    return shutil.which(name, path="/usr/bin")


def toolchains(workspaces: list[str], known: list[str]) -> Iterator[str]:
    """Yield what the programs on PATH need, beyond the `known` folders."""
    yield from _installation(os.path.dirname(OWN_PYTHON))
    for venv in filter(is_venv, {sys.prefix, os.environ.get("VIRTUAL_ENV", sys.prefix)}):
        if not inside_any(venv, workspaces):
            yield from venv_needs(venv)
    yield from (os.environ[name] for name in CERTIFICATES if os.environ.get(name))
    installations = []
    for folder in dict.fromkeys(map(os.path.normpath, os.get_exec_path())):
        if folder != "/usr/local/bin":
            if inside_any(folder, known) or not _is_trusted(folder, workspaces):
                continue
            installations.append(folder)
        # pipx, uv and npm install a program elsewhere and link to it.
        with suppress(OSError), os.scandir(folder) as entries:
            for link in (entry.path for entry in entries if entry.is_symlink()):
                target = os.path.realpath(link)
                if not inside_any(target, known + workspaces):
                    yield link
                    if os.path.basename(os.path.dirname(target)) == "bin":
                        installations.append(os.path.dirname(target))
    for folder in dict.fromkeys(installations):
        yield from _installation(folder)


def _installation(folder: str) -> Iterator[str]:
    yield folder
    prefix, name = os.path.split(folder)
    if name != "bin":
        return
    if is_venv(prefix):
        yield from venv_needs(prefix)
    elif any(os.path.exists(f"{prefix}/{mark}") for mark in ("conda-meta", "pkg/tool", "release")):
        yield prefix
    else:
        yield from (f"{prefix}/{part}" for part in _PREFIX_PARTS)
        # `~/.local/share` holds every application's data, and keyrings too.
        if os.path.basename(prefix) != ".local" and prefix != os.path.expanduser("~"):
            yield f"{prefix}/share"


def is_venv(folder: str) -> bool:
    return os.path.isfile(f"{folder}/pyvenv.cfg")


def find_venv(workspaces: list[str]) -> str:
    folders = (f"{workspace}/{name}" for workspace in workspaces for name in (".venv", "venv"))
    return next(filter(is_venv, folders), "")


def venv_needs(venv: str) -> Iterator[str]:
    """Yield a virtual environment and the Python that it was made from."""
    yield venv
    python = os.path.realpath(f"{venv}/bin/python")
    if not os.path.islink(f"{venv}/bin/python"):
        # It was made with `--copies`.
        named = re.search(r"(?m)^executable = (/.+)", read_small(f"{venv}/pyvenv.cfg"))
        python = os.path.realpath(named[1]) if named else python
    prefix = os.path.dirname(os.path.dirname(python))
    version = re.fullmatch(r"(python|pypy)\d\.\d+t?", os.path.basename(python))
    if version and any(os.path.isfile(f"{prefix}/{lib}/{version[0]}/os.py") for lib in _LIBS):
        # The way there often leads through links of its own, which must exist too.
        yield from filter(os.path.islink, [f"{venv}/bin/python"])
        parts = (f"{prefix}/{part}" for part in _PREFIX_PARTS)
        yield from (part for part in parts if not os.path.islink(part))


def editable_paths(venv: str, origin: str) -> list[str]:
    """Return the folders of `origin` from which the environment imports editable installs."""
    found = []
    packages = f"{glob.escape(venv)}/lib/*/site-packages"
    for path in glob.glob(f"{packages}/*.pth"):
        found += read_small(path).splitlines()
    for path in glob.glob(f"{packages}/_*editable*.py"):
        found += map(os.path.dirname, re.findall(r"'(/[^']+)'", read_small(path)))
    inside = (path for path in found if within(path, origin) and not within(path, venv))
    return list(dict.fromkeys(inside))


def repository_top(workspace: str) -> str:
    """Return the nearest folder with a `.git`. A repository of dotfiles does not count."""
    folder = workspace
    while not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
        if folder in ("/", os.path.expanduser("~")):
            return ""
    return folder


def repository_config(workspace: str) -> str:
    if not (top := repository_top(workspace)):
        return ""
    own = _git_file_target(top) or f"{top}/.git"
    return f"{_common_folder(own, top) or own}/config"


def git_folders(workspace: str) -> Iterator[str]:
    """Yield the repository's own folder, where it lies outside the workspace."""
    if not (folder := repository_top(workspace)):
        return
    entry = f"{folder}/.git"
    if folder != workspace:
        yield entry
    if (target := _git_file_target(folder)) and not within(target, workspace):
        tree = re.search(r"worktree = (.+)", read_small(f"{target}/config"))
        if common := _common_folder(target, folder):
            yield common
        elif tree and os.path.realpath(os.path.join(target, tree[1])) == folder:
            yield target


def maybe_tracked(folders: Iterable[str]) -> Iterator[str]:
    """Yield the folders in which git's index could list files, without running git in them."""
    index_of = cache(_plain_index)
    for folder in folders:
        top = os.path.dirname(folder)
        while top != "/" and not os.path.lexists(f"{top}/.git"):
            top = os.path.dirname(top)
        index = index_of(top)
        if index is None or os.fsencode(f"{os.path.relpath(folder, top)}/") in index:
            yield folder


def _plain_index(top: str) -> bytes | None:
    """Return a repository's index, or `None` if it has one whose names cannot be searched for."""
    git = _git_file_target(top) or f"{top}/.git"
    if not os.path.isfile(f"{git}/index"):
        return b""
    with suppress(OSError), open(os.open(f"{git}/index", os.O_NONBLOCK), "rb") as file:
        index = file.read(_LARGEST_INDEX + 1)
        # Version 4 shortens its names, and a split index keeps most of them in another file.
        is_plain = index[4:8] != b"\0\0\0\4" and not glob.glob("sharedindex.*", root_dir=git)
        if is_plain and len(index) <= _LARGEST_INDEX:
            return index
    return None


def commit_folders(workspace: str) -> list[str]:
    """Return what a commit writes to, if the workspace is a linked worktree."""
    own = _git_file_target(workspace)
    if not own or within(own, workspace) or not (common := _common_folder(own, workspace)):
        return []
    shared = (f"{common}/{name}" for name in ("objects", "refs", "logs", "reftable", "lfs"))
    return [own, *(path for path in shared if not os.path.islink(path))]


def _git_file_target(folder: str) -> str:
    """A command can write a `.git` file, so the other side must confirm what this returns."""
    named = re.match(r"gitdir: ([^\0\n]+)", read_small(f"{folder}/.git"))
    return os.path.realpath(os.path.join(folder, named[1])) if named else ""


def _common_folder(own: str, worktree: str) -> str:
    """Return the repository that has this linked worktree, or nothing."""
    back = os.path.normpath(os.path.join(own, read_small(f"{own}/gitdir").strip()))
    common, holder = os.path.split(os.path.dirname(own))
    linked = holder == "worktrees" and os.path.isdir(f"{common}/objects")
    return common if linked and back == f"{worktree}/.git" else ""


def read_small(path: str) -> str:
    """Return the start of a regular file, or nothing."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.read(1 << 16))
    return ""
