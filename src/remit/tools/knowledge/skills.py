"""Skills: folders with a SKILL.md. The prompt lists them, and `skill_load` gives one in full."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from remit.context.session import CallContext, SessionView
from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError, Refusal, ToolError, did_you_mean
from remit.core.events import Notice
from remit.core.settings import Settings
from remit.core.tool import Tool, tool
from remit.policy.grant import Grant
from remit.policy.granting import make_grant
from remit.policy.limits import Limits
from remit.profiles.syntax import split_front_matter, without_fence
from remit.tools.knowledge.folders import FolderList, ReadableFolder, absolute
from remit.tools.web.paging import part, part_size

# The Agent Skills specification's limits.
MAX_NAME = 64
MAX_DESCRIPTION = 1024
_LISTED_FILES = 100
_PACKAGES = ("node_modules", "site-packages", "venv")


class Skill(NamedTuple):
    description: str
    body: str
    # As it was found, which may be by way of links.
    path: Path
    # Its own folder, then the one that holds SKILL.md if that file is a link.
    folders: list[ReadableFolder]


def skill_tools(folders: FolderList) -> list[Tool]:
    """Make `skill_load` over these folders, in place of those in the settings."""
    paths = absolute(folders)
    return [_tool(lambda session: paths, None)]


def skill_index(folders: FolderList, grant: Grant | None = None) -> str:
    """List the skills for a system prompt: with a grant, only those that it may read.

    Raises `ConfigError` for a missing folder or a broken skill.
    """
    paths = absolute(folders)
    for path in paths:
        if not path.is_dir():
            raise ConfigError(f"The skills folder {path} does not exist, or is not a folder.")
    skills, problems = _find(grant or make_grant(Limits(), "/"), paths)
    if problems:
        raise ConfigError("\n".join(problems.values()))
    return _index(skills)


async def context(session: SessionView) -> str | None:
    skills, problems = await call_off_loop(_find, session.grant, _configured(session))
    for folder in absolute(session.services.settings.skills, session.grant.workspace):
        if not os.path.isdir(folder):
            session.emit(Notice(f"The skills folder {folder} does not exist."))
    for problem in problems.values():
        session.emit(Notice(f"Left out a skill. {problem}"))
    return _index(skills) or None


def _index(skills: dict[str, Skill]) -> str:
    rows = [f"- {name}: {skill.description}" for name, skill in skills.items()]
    heading = "When a task fits one of these skills, load it with skill_load first:"
    return "\n".join([heading, *rows]) if rows else ""


def _skill_folders(folders: list[Path]) -> list[Path]:
    """A listed folder is one skill, or holds several."""
    found = []
    for folder in filter(os.path.isdir, folders):
        if os.path.isfile(folder / "SKILL.md"):
            found.append(folder)
        else:
            found += sorted(file.parent for file in folder.glob("[!.]*/SKILL.md"))
    return found


def _find(grant: Grant, folders: list[Path]) -> tuple[dict[str, Skill], dict[str, str]]:
    """Return the skills, the first of each name, and what is wrong with each broken one."""
    skills: dict[str, Skill] = {}
    problems = {}
    for folder in _skill_folders(folders):
        try:
            name, skill = _parse(grant, folder)
            skills.setdefault(name, skill)
        except Refusal:
            continue
        except ConfigError as error:
            problems[folder.name] = str(error)
        except (ToolError, OSError) as error:
            problems[folder.name] = f"{folder / 'SKILL.md'}: {error}"
    return skills, problems


def _parse(grant: Grant, folder: Path) -> tuple[str, Skill]:
    from remit.profiles.repair import parse_lenient_yaml

    file, folders = folder / "SKILL.md", [ReadableFolder(grant, folder)]
    # Dotfile managers link this file, and keep the skill in a folder of the same name.
    target = ReadableFolder(grant, file)
    if target.root.parent.name == folder.name and target.root.parent != folders[0].root:
        folders.append(ReadableFolder(grant, target.root.parent))
    front, first_line, body = split_front_matter(without_fence(target.text("")), str(file))
    fields, _, _ = parse_lenient_yaml(front, str(file), first_line, holds_limits=False)
    name, description = fields.get("name") or folder.name, fields.get("description")
    if not isinstance(name, str) or len(name) > MAX_NAME or not name.isprintable():
        raise ToolError(f"`name` must be one line of text, of at most {MAX_NAME} characters.")
    if not isinstance(description, str) or not description.strip():
        raise ToolError("it needs a `description`, which says when to use the skill.")
    description = " ".join(description.split())[:MAX_DESCRIPTION]
    return name, Skill(description, body.strip(), folder, folders)


def _instructions(skill: Skill) -> str:
    parts = [skill.body]
    for folder in skill.folders:
        others = (name for name, _ in folder.files() if name != "SKILL.md")
        if files := ", ".join(islice(others, _LISTED_FILES)):
            parts.append(f"[Files in {folder.root}, to load with `file` or to run: {files}]")
    return "\n\n".join(parts)


def _read(skill: Skill, name: str) -> str:
    """Where both folders have the file, the first has only a link to it."""
    having = (folder for folder in reversed(skill.folders) if os.path.exists(folder.root / name))
    return next(having, skill.folders[0]).text(name)


def _without_dot_files(folder: str) -> list[str]:
    """The fewest paths that cover a folder but not its dot-files, which may hold keys."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return []
    paths = []
    # The sandbox would follow a link that is named by itself, wherever it leads.
    for entry in (each for each in entries if not (each.name[0] == "." or each.is_symlink())):
        is_own_folder = entry.is_dir() and entry.name not in _PACKAGES
        paths += _without_dot_files(entry.path) if is_own_folder else [entry.path]
    is_whole = paths == [each.path for each in entries if not each.is_symlink()]
    return [folder] if is_whole else paths


def _tool(
    folders: Callable[[SessionView], list[Path]], missing: Callable[[Settings], str | None] | None
) -> Tool:
    def shows(session: SessionView) -> Iterator[str]:
        for skill in _find(session.grant, folders(session))[0].values():
            for path in (skill.path, *(folder.root for folder in skill.folders[1:])):
                yield from _without_dot_files(str(path))

    @tool(effects={"read"}, missing=missing, shows=shows)
    def skill_load(context: CallContext, name: str, file: str = "", offset: int = 0) -> str:
        """Load a skill's instructions, or a file that they refer to."""
        skills, problems = _find(context.grant, folders(context.session))
        if name not in skills:
            hint = did_you_mean(name, skills) or f" The skills are: {', '.join(skills) or 'none'}."
            raise ToolError(problems.get(name) or f"There is no skill '{name[:MAX_NAME]}'.{hint}")
        text = _read(skills[name], file) if file else _instructions(skills[name])
        return part(text, max(offset, 0), part_size(context, ""), "skill_load") or "[It is empty.]"

    return skill_load


def _defaults(settings: Settings) -> list[Path]:
    # A project's own skills would speak in the system prompt, so they have to be listed.
    return absolute([settings.folders.config / "skills", "~/.agents/skills"])


def _configured(session: SessionView) -> list[Path]:
    settings = session.services.settings
    return absolute([*settings.skills, *_defaults(settings)], session.grant.workspace)


def _missing(settings: Settings) -> str | None:
    if settings.skills or _skill_folders(_defaults(settings)):
        return None
    return f'needs a skill in {_defaults(settings)[0]}, or `skills = ["FOLDER"]` in config.toml'


TOOLS: list[Tool] = [_tool(_configured, _missing)]
