"""What a command needs from outside the workspace: the system, toolchains and package caches.

A command can write the workspace, so nothing found there is taken at its word: a link or a
`pyvenv.cfg` in it opens another folder only if that folder is plainly a Python installation.
"""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress

from remit.core.folders import read_small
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
