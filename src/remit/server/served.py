"""The profiles on offer. They are read once, and a client's text is only ever a key into them."""

import os
from collections.abc import Sequence

from msgspec import Struct

from remit.core.errors import ConfigError, UnknownProfile, did_you_mean
from remit.profiles.library import Library
from remit.profiles.profile import DynamicProfile, Profile, ProfileFunction
from remit.profiles.selection import allow_rules, select
from remit.server.access import User
from remit.server.errors import HttpError
from remit.tools.catalogue import BUILT_IN_NAMES

type Given = str | os.PathLike[str] | Profile | ProfileFunction
# They see or steer the host's own screen and processes.
HOST_TOOLS = frozenset(
    tool_id
    for pattern in ("screenshot", "computer", "tool::process_*")
    for tool_id in select(pattern, BUILT_IN_NAMES)
)


def host_tools_listed(profile: Profile) -> frozenset[str]:
    """Those that a profile asks for, as opposed to getting them with every other tool."""
    found = (select(rule.pattern, BUILT_IN_NAMES) for rule in allow_rules(profile))
    return HOST_TOOLS.intersection(
        tool_id for ids in found if "tool::file_read" not in ids for tool_id in ids
    )


def acts_on_host(profile: Profile) -> bool:
    """`screenshot` alone is a side line, as in `researcher`, which is served without it."""
    listed = host_tools_listed(profile) - {"tool::screenshot"}
    return bool(listed) or any(profile.inherited("unconfined"))


class Offer(Struct, frozen=True):
    name: str
    # Or why its file cannot be used.
    found: Profile | DynamicProfile | str
    acts_on_host: bool = False

    @property
    def profile(self) -> Profile | DynamicProfile:
        if isinstance(self.found, str):
            raise ConfigError(self.found)
        return self.found

    @property
    def reference(self) -> str:
        """What its sessions store. A dynamic profile is asked again each time."""
        return self.found.reference if isinstance(self.found, Profile) else f"python:{self.name}"


class Served:
    def __init__(self, library: Library, given: Sequence[Given]) -> None:
        if isinstance(given, str):
            raise ConfigError("`profiles` must be a list.")
        self.were_named = bool(given)
        self._offers: dict[str, Offer] = {}
        for offer in [_offer(_load(library, each)) for each in given] or _discover(library):
            if self._offers.setdefault(offer.name, offer).found is not offer.found:
                raise ConfigError(f"Two of the profiles to serve are named '{offer.name}'.")

    @property
    def names(self) -> list[str]:
        return list(self._offers)

    def usable(self, user: User) -> list[Offer]:
        return [
            each for each in self._offers.values() if user.may_use(each.name, each.acts_on_host)
        ]

    def choose(self, user: User, name: str | None) -> Offer:
        """With no name: the user's only profile, else `default`."""
        if name is None:
            usable = self.usable(user)
            name = usable[0].name if len(usable) == 1 else "default"
        if not (offer := self._offers.get(name)):
            hint = did_you_mean(name, [each.name for each in self.usable(user)])
            raise UnknownProfile(f"No profile '{name}' is served.{hint} GET /profiles lists them.")
        if not user.may_use(name, offer.acts_on_host):
            raise HttpError(403, f"This token may not use the profile '{name}'.")
        return offer

    def name_of(self, reference: str) -> str | None:
        return next((o.name for o in self._offers.values() if o.reference == reference), None)


def _load(library: Library, given: Given) -> Profile | DynamicProfile:
    if isinstance(given, str | os.PathLike):
        return library.find(given)
    if isinstance(given, Profile):
        return library.link(given)
    return given if isinstance(given, DynamicProfile) else DynamicProfile(given)


def _offer(found: Profile | DynamicProfile) -> Offer:
    return Offer(found.name, found, isinstance(found, Profile) and acts_on_host(found))


def _discover(library: Library) -> list[Offer]:
    offers: dict[str, Offer] = {}
    for entry in library.entries():
        try:
            offer = _offer(_load(library, library.named(entry.name)))
        except ConfigError as error:
            offer = Offer(entry.name, entry.error or str(error))
        if not offer.acts_on_host:
            offers.setdefault(offer.name, offer)
    return list(offers.values())
