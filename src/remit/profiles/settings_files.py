"""The settings files of other products, whose limits bind those products' agents."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from remit.core.patterns import wildcard
from remit.profiles.document import Document
from remit.profiles.fields import Origin
from remit.profiles.places import Place
from remit.profiles.syntax import parse_json, parse_toml


class SettingsFiles:
    """Finds and parses them, each once."""

    def __init__(
        self,
        workspace: Path,
        listing: Callable[[Place], list[str]],
        read_text: Callable[[Path], str],
    ) -> None:
        self.workspace = workspace
        self._listing = listing
        self._read_text = read_text
        self._found: dict[Path, list[Path]] = {}
        self._documents: dict[Path, Document] = {}

    @cached_property
    def project_folders(self) -> list[Path]:
        """From the repository's root down to the workspace."""
        upward = [self.workspace, *self.workspace.parents]
        top = next((n for n, folder in enumerate(upward) if (folder / ".git").exists()), 0)
        return upward[top::-1]

    def stacks(
        self,
        agent: Path,
        user: Sequence[Path],
        project: Sequence[str],
        managed: Sequence[Path] = (),
    ) -> list[list[Document]]:
        """The files that apply to an agent, the weakest first. A name may hold a `*`.

        A cloned project may tighten the user's own agent, but not loosen it. Such an agent gets
        two stacks, one without the project's files and one with them, and must obey both.
        """
        own = {name.partition("/")[0] for name in project}
        # A file named by its path may belong to a project other than the workspace.
        elsewhere = [folder.parent for folder in agent.parents if folder.name in own]
        folders = list(dict.fromkeys([*elsewhere[:1], *self.project_folders]))

        def stack(folders: list[Path]) -> list[Path]:
            in_projects = (folder / name for folder in folders for name in project)
            patterns = (*user, *in_projects, *managed)
            return list(dict.fromkeys(path for each in patterns for path in self.find(each)))

        around_agent = stack([folder for folder in folders if agent.is_relative_to(folder)])
        every = stack(folders)
        stacks = [every] if every == around_agent else [around_agent, every]
        return [[self._load(path) for path in paths] for paths in stacks]

    def find(self, pattern: Path) -> list[Path]:
        if pattern not in self._found:
            in_project = pattern.is_relative_to(self.project_folders[0])
            paths = map(Path, self._listing(Place("", pattern.parent, in_project=in_project)))
            self._found[pattern] = [path for path in paths if wildcard(pattern.name, path.name)]
        return self._found[pattern]

    def _load(self, path: Path) -> Document:
        if path not in self._documents:
            self._documents[path] = parse_settings(self._read_text(path), path)
        return self._documents[path]


def parse_settings(text: str, path: Path) -> Document:
    """Codex's `.rules` files are programs, so they come as a body with no keys."""
    if path.suffix == ".rules":
        return Document(path, path.suffix, {}, text, Origin(str(path)), [])
    values, lines = (parse_toml if path.suffix == ".toml" else parse_json)(text, str(path))
    return Document(path, path.suffix, values, "", Origin(str(path), lines), [])


def section(document: Document, *keys: str) -> Document:
    """One table of a document as a document of its own, which is empty if there is none."""
    values: Any = document.values
    for key in keys:
        values = values.get(key) if isinstance(values.get(key), dict) else {}
    prefix, origin = ".".join([*keys, ""]), document.origin
    inside = {label: label[len(prefix) :] for label in origin.lines if label.startswith(prefix)}
    lines = {short: origin.lines[label] for label, short in inside.items()}
    sources = {short: document.locate(label).source for label, short in inside.items()}
    return Document(
        document.path,
        document.suffix,
        values,
        "",
        Origin(origin.source, lines, sources=sources),
        [],
    )


def merge(documents: Sequence[Document], appended: str = "") -> Document:
    """Merge tables key by key. Any other later value replaces an earlier one, except that the
    lists under the key `appended` are joined."""
    origin = Origin(documents[-1].origin.source if documents else "")

    def label(name: str, document: Document, written_as: str) -> None:
        origin.sources[name], origin.lines[name] = document.locate(written_as)

    def add(merged: dict[str, Any], values: dict[str, Any], document: Document, above: str) -> None:
        for key, value in values.items():
            at, earlier = above + key, merged.get(key)
            label(at, document, at)
            if isinstance(value, dict):
                merged[key] = earlier if isinstance(earlier, dict) else {}
                add(merged[key], value, document, f"{at}.")
            elif at == appended and isinstance(value, list):
                kept = earlier if isinstance(earlier, list) else []
                for number in range(1, len(value) + 1):
                    label(f"{at}/{len(kept) + number}", document, f"{at}/{number}")
                merged[key] = kept + value
            else:
                merged[key] = value

    values: dict[str, Any] = {}
    for document in documents:
        add(values, document.values, document, "")
    return Document(Path(origin.source), "", values, "", origin, [])
