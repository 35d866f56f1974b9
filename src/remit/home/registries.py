"""Point package managers at the user's own registries, without the user's logins.

With no settings a package manager would use the public registry, where anyone can publish a
package under a private one's name. A registry that needs a login refuses the request instead.
"""

import glob
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from remit.core.folders import xdg_home
from remit.core.patterns import matches
from remit.home import registry_formats as formats
from remit.home.logins import without_login

# In upper case, since npm and Yarn take either.
_VARIABLES = (
    *("PIP_*INDEX*", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST", "PIPENV_PYPI_MIRROR", "PDM_PYPI_URL"),
    *("UV_INDEX", "UV_*_INDEX", "UV_*INDEX_URL", "UV_INDEX_STRATEGY", "UV_FIND_LINKS"),
    *("UV_NATIVE_TLS", "NPM_CONFIG_*REGISTRY", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"),
    *("COREPACK_NPM_REGISTRY", "BUN_CONFIG_REGISTRY", "CARGO_REGISTRIES_*_INDEX"),
    *("CARGO_REGISTRY_DEFAULT", "GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB"),
    *("BUNDLE_MIRROR__*", "CONDA_CHANNELS", "CONDA_CHANNEL_ALIAS"),
)
_STARTS = tuple({pattern[:2] for pattern in _VARIABLES})
_LOGIN = re.compile(r"(?im)^[^#;\n]*(token|password|_auth)\W*[=:>]|<password>")
_LOCAL = re.compile(
    r"""(?i)(?:file://|(?:cert|cafile|cainfo|find.links|directory)"?\s*=\s*\[?"?)(/[^\s",<]+)"""
)
_PORTS = {"http": 80, "https": 443}
_NEEDS_LOGIN = re.compile(r"\b(E?401|E?403|ENEEDAUTH|Unauthorized|no token found)\b|User for \S+:")


class Source(NamedTuple):
    # Where the package manager looks in the private home.
    name: str
    keep: Callable[[str, formats.Keys], str]
    keys: formats.Keys
    # The user's files, the weakest first, if they are not just `~/name`.
    files: tuple[str, ...] = ()
    # The variable that names the package manager's cache.
    cache: str = ""


_PIP = ("*index*", "find-links", "trusted-host", "cert")
_SOURCES = (
    # pip reads three files in the home, so the system's and the user's each have a place.
    Source(".pip/pip.conf", formats.ini, _PIP, ("/etc/pip.conf", "~/.pip/pip.conf")),
    Source(
        ".config/pip/pip.conf",
        formats.ini,
        _PIP,
        ("~/Library/Application Support/pip/pip.conf", "$CONFIG/pip/pip.conf", "$PIP_CONFIG_FILE"),
    ),
    Source(
        ".config/uv/uv.toml",
        formats.toml,
        ("*index*", "*find-links", "native-tls", "allow-insecure-host", "exclude-newer"),
        ("$CONFIG/uv/uv.toml", "$UV_CONFIG_FILE"),
        "UV_CACHE_DIR",
    ),
    Source(".config/pdm/config.toml", formats.toml, ("pypi*.url",), ("$CONFIG/pdm/config.toml",)),
    Source(".condarc", formats.yaml, ("*channel*",), ("~/.conda/.condarc", "~/.condarc")),
    Source(
        ".npmrc",
        formats.ini,
        ("registry", "@*:registry", "cafile", "strict-ssl", "ignore-scripts"),
        ("$CONFIG/pnpm/rc", "~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"),
        "npm_config_cache",
    ),
    Source(".yarnrc", formats.ini, ("registry", "@*:registry")),
    Source(".yarnrc.yml", formats.yaml, ("*npmregistryserver",)),
    Source(".bunfig.toml", formats.toml, ("install.registry*", "install.scopes.*")),
    Source(
        ".cargo/config.toml",
        formats.toml,
        ("source.*", "registries.*.index", "registry.default", "http.cainfo", "net.git-fetch-*"),
        ("$CARGO/config.toml", "$CARGO/config"),
        "CARGO_HOME",
    ),
    Source(
        ".config/go/env",
        formats.ini,
        ("goproxy", "goprivate", "gonoproxy", "go*sumdb", "goinsecure", "goflags", "gotoolchain"),
        ("~/Library/Application Support/go/env", "$CONFIG/go/env", "$GOENV"),
    ),
    Source(
        ".m2/settings.xml",
        formats.xml,
        ("mirrors.*", "activeprofiles.*", "profiles.profile.id", "*.activation.*", "*repository.*"),
        cache="MAVEN_REPOSITORY",
    ),
    Source(".gemrc", formats.yaml, (":sources",)),
    Source(".bundle/config", formats.yaml, ("bundle_mirror__*",)),
    Source(
        ".nuget/NuGet/NuGet.Config",
        formats.xml,
        ("packagesources.*", "packagesourcemapping.*", "disabledpackagesources.*"),
    ),
)


class Registries:
    """Writes the package managers' settings into a private home."""

    def __init__(self, home: Path, users: Mapping[str, str]) -> None:
        self._home = home
        self._users = users
        names = (name for name in users if name[:2].upper() in _STARTS)
        given = {name: users[name] for name in names if matches(name.upper(), _VARIABLES)}
        self.variables = {name: without_login(value) for name, value in given.items()}
        # The user's files that hold a login, which commands must not read.
        self.with_login: list[str] = []
        # The caches of package managers that cannot download without a login.
        self.private: set[str] = set()
        # The hosts and ports that the settings name, and the certificates and folders.
        self.addresses: set[tuple[str, int]] = set()
        self.needs: list[str] = []
        self._withheld = self.variables != given
        self._note("\n".join(f"{name}={value}" for name, value in self.variables.items()))
        self._stop_fallback("\n".join(f"{name}={value}" for name, value in given.items()))

    def write(self) -> None:
        places = {
            **self._users,
            "CONFIG": str(xdg_home("XDG_CONFIG_HOME", ".config")),
            "CARGO": self._users.get("CARGO_HOME") or "~/.cargo",
        }
        for source in _SOURCES:
            named = (_expand(name, places) for name in source.files or [f"~/{source.name}"])
            if texts := [self._kept(source, p) for p in named if os.path.isfile(p)]:
                self._save(source.name, _merged(source, texts))
        if (self._home / ".config/go/env").exists():
            self.variables["GOENV"] = f"{self._home}/.config/go/env"
        self._stop_gradle()

    def explain(self, output: str) -> str:
        if (self._withheld or self.with_login) and _NEEDS_LOGIN.search(output):
            return (
                "The user's package registry may need a login, and none enters the sandbox. Ask "
                "the user to install the packages. Never use the public registry in its place."
            )
        return ""

    def _kept(self, source: Source, path: str) -> str:
        try:
            text = Path(path).read_text("utf-8-sig", errors="replace")
            if _LOGIN.search(text) or without_login(text) != text:
                self.with_login.append(path)
            kept = source.keep(text, source.keys)
        except PermissionError:
            return ""
        except ValueError:
            # The package manager refuses the user's file, and must refuse this one too.
            return f"<{{[ Remit cannot read {path}\n"
        self._note(kept)
        self._stop_fallback(text)
        has_login = path in self.with_login or glob.glob("credentials*", root_dir=Path(path).parent)
        if has_login and source.cache and "://" in kept:
            self.private.add(source.cache)
        return kept

    def _note(self, settings: str) -> None:
        for address in re.findall(r"""https?://[^\s"'<,|]+""", settings):
            with suppress(ValueError):
                if (url := urlsplit(address)).hostname:
                    self.addresses.add((url.hostname, url.port or _PORTS[url.scheme]))
        self.needs += _LOCAL.findall(settings)
        if re.search(r"(?im)^goprivate=.", settings):
            self.private.add("GOMODCACHE")

    def _stop_fallback(self, settings: str) -> None:
        """pip passes over an extra index that refuses it, and Go over a proxy before a `|`."""
        extra = re.search(
            r"(?im)^(?:pip_)?extra[-_]index[-_]url\s*[=:](.*(?:\n[ \t].*)*)", settings
        )
        for address in extra[1].split() if extra else ():
            if without_login(address) != address:
                self.variables["PIP_INDEX_URL"] = self.variables["PIP_EXTRA_INDEX_URL"] = (
                    without_login(address)
                )
        proxies = re.search(r"(?m)^GOPROXY=(.*\|.*)", settings)
        if proxies and (bare := without_login(proxies[1])) != proxies[1]:
            self.variables["GOPROXY"] = bare.replace("|", ",")

    def _save(self, name: str, text: str) -> None:
        (self._home / name).parent.mkdir(parents=True, exist_ok=True)
        (self._home / name).write_text(text)

    def _stop_gradle(self) -> None:
        """Gradle's settings are programs, from which no login can be taken out."""
        folder = Path(self._users.get("GRADLE_USER_HOME") or Path.home() / ".gradle")
        if not folder.is_dir():
            return
        for script in (*folder.glob("init.gradle*"), *folder.glob("init.d/*.gradle*")):
            if b"repositor" in script.read_bytes().lower():
                reason = f"{script.name} sets repositories, and may hold a login: use --offline"
                self.variables["GRADLE_USER_HOME"] = f"{self._home}/.gradle"
                self._save(
                    ".gradle/init.gradle",
                    f"if (!gradle.startParameter.offline) throw new GradleException({reason!r})\n",
                )


def _expand(name: str, places: Mapping[str, str]) -> str:
    if name.startswith("$"):
        variable, slash, rest = name[1:].partition("/")
        name = f"{places[variable]}{slash}{rest}" if places.get(variable) else ""
    return os.path.expanduser(name)


def _merged(source: Source, texts: list[str]) -> str:
    if source.keys is _PIP and len(texts) > 1:
        import configparser
        import io

        # pip refuses a file that has a section twice.
        merged, output = configparser.RawConfigParser(strict=False), io.StringIO()
        merged.read_string("".join(texts))
        merged.write(output)
        return output.getvalue()
    return "".join(texts) if source.keep is formats.ini else texts[-1]
