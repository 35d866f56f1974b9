"""Who a request is from, and whether it came by an address that the host answers to."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from starlette.datastructures import Headers

from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError
from remit.core.patterns import matches
from remit.core.store import LOCAL_USER
from remit.gateway.bearer import LOOPBACK, SAFE_TOKEN_LENGTH, token_in
from remit.profiles.files import decode, read_config_file
from remit.profiles.syntax import parse_toml
from remit.server.errors import HttpError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^\s:/@\[\]]+))(?::\d+)?")


class User(Struct, frozen=True):
    """`profiles` holds names and `*` patterns. No pattern gives a profile that acts on the host."""

    name: str
    profiles: Sequence[str] = ("*",)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and 0 < len(self.name) <= 200):
            raise ConfigError(f"A user's name must be 1 to 200 characters, not {self.name!r}.")
        if not self.name.isprintable():
            raise ConfigError(f"The user's name {self.name!r} holds a control character.")
        if isinstance(self.profiles, str):
            raise ConfigError(f"The profiles of the user {self.name} must be a list.")

    def may_use(self, profile: str, acts_on_host: bool) -> bool:
        if self is OWNER or profile in self.profiles:
            return True
        return not acts_on_host and matches(profile, self.profiles)


# Whoever holds the host's own token. The command line's sessions and memories are theirs too.
OWNER = User(LOCAL_USER)
type Authenticate = Callable[[str], User | Awaitable[User | None] | None]


class Access:
    def __init__(
        self,
        token: str | None,
        tokens: Mapping[str, User],
        authenticate: Authenticate | None,
        hosts: Sequence[str],
        origins: Sequence[str],
    ) -> None:
        if token in tokens:
            raise ConfigError("A user has the host's own token. Give them another.")
        users = {text: _named(user) for text, user in tokens.items()}
        users |= {} if token is None else {token: OWNER}
        if not all(re.fullmatch(r"[!-~]+", text) for text in users):
            raise ConfigError("A token must be ASCII, with no spaces, and not empty.")
        # Looked up by digest, so that timing says nothing about a token.
        self._users = {_digest(text): user for text, user in users.items()}
        self._authenticate = authenticate
        self._hosts = [*LOOPBACK, *(_host_name(host) or host for host in hosts)]
        self._origins = set(origins)

    def check_address(self, headers: Headers) -> None:
        """Stop pages on other sites, also those whose name has been pointed at this machine."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (name := _host_name(host)) or not matches(name, self._hosts):
            raise HttpError(403, f"The Host {host[:100]!r} is not allowed. See --allow-host.")
        if origin not in (None, f"http://{host}", f"https://{host}", *self._origins):
            raise HttpError(403, f"The Origin {origin!r:.100} is not allowed. See --allow-origin.")

    async def identify(self, headers: Headers) -> User:
        if token := token_in(headers):
            if user := self._users.get(_digest(token)):
                return user
            if self._authenticate and (found := await call_off_loop(self._authenticate, token)):
                return _named(found)
        message = "Send a valid token, as `Authorization: Bearer TOKEN`."
        raise HttpError(401, message, {"WWW-Authenticate": "Bearer"})

    def user_named(self, name: str, profile: str) -> User | None:
        """Find who a stored run belongs to, if they still have a token for its profile."""
        if name == LOCAL_USER:
            return OWNER
        known = (user for user in self._users.values() if user.name == name)
        # A callback answers only for a token, and none is stored.
        vouched = User(name, [profile]) if self._authenticate else None
        return next((user for user in known if user.may_use(profile, False)), vouched)


def _named(user: User) -> User:
    if not isinstance(user, User):
        raise TypeError(f"A token must give a User, not a {type(user).__name__}.")
    if user.name == LOCAL_USER:
        raise ConfigError(f"The user name '{LOCAL_USER}' is kept for the host's own token.")
    return user


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _host_name(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return found and (found[1] or found[2])


class _Entry(Struct, forbid_unknown_fields=True):
    token: str
    profiles: list[str]


def read_tokens(path: Path) -> dict[str, User]:
    """Read a TOML file that has a table for each user."""
    values, lines = parse_toml(decode(read_config_file(path), str(path)), str(path))
    tokens: dict[str, User] = {}
    for name, value in values.items():
        where = f"{path}:{lines.get(name, 1)}: user '{name}'"
        try:
            entry = msgspec.convert(value, _Entry)
            user = _named(User(name, entry.profiles))
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"{where}: {error}") from None
        if len(entry.token) < SAFE_TOKEN_LENGTH:
            raise ConfigError(f"{where}: the token needs {SAFE_TOKEN_LENGTH} or more characters.")
        if entry.token in tokens:
            raise ConfigError(f"{where} has the same token as '{tokens[entry.token].name}'.")
        tokens[entry.token] = user
    if not tokens:
        raise ConfigError(f"{path} names no user.")
    return tokens
