"""Skills: folders with a SKILL.md. The prompt lists them, and `skill_load` gives one in full."""

import os
from collections.abc import Callable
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
from remit.profiles.syntax import parse_yaml, split_front_matter
from remit.tools.knowledge.folders import FolderList, Shelf, absolute
from remit.tools.web.paging import part, part_size

# The Agent Skills specification's limits.
MAX_NAME = 64
MAX_DESCRIPTION = 1024
_LISTED_FILES = 100


class Skill(NamedTuple):
    description: str
    body: str
    shelf: Shelf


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
    skills, problems = _find(grant or Grant(profile="", workspace="/"), paths)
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
            name, skill = _parse(Shelf(grant, folder), folder)
            skills.setdefault(name, skill)
        except Refusal:
            continue
        except ConfigError as error:
            problems[folder.name] = str(error)
        except (ToolError, OSError) as error:
            problems[folder.name] = f"{folder / 'SKILL.md'}: {error}"
    return skills, problems


def _parse(shelf: Shelf, folder: Path) -> tuple[str, Skill]:
    source = str(folder / "SKILL.md")
    front, first_line, body = split_front_matter(shelf.text("SKILL.md"), source)
    fields, _ = parse_yaml(front, source, first_line)
    name, description = fields.get("name") or folder.name, fields.get("description")
    if not isinstance(name, str) or len(name) > MAX_NAME or not name.isprintable():
        raise ToolError(f"`name` must be one line of text, of at most {MAX_NAME} characters.")
    if not isinstance(description, str) or not description.strip():
        raise ToolError("it needs a `description`, which says when to use the skill.")
    return name, Skill(" ".join(description.split())[:MAX_DESCRIPTION], body.strip(), shelf)


def _instructions(skill: Skill) -> str:
    others = (name for name, _ in skill.shelf.files() if name != "SKILL.md")
    if not (files := ", ".join(islice(others, _LISTED_FILES))):
        return skill.body
    return f"{skill.body}\n\n[Files in {skill.shelf.root}, which `file` loads: {files}]"


def _tool(
    folders: Callable[[SessionView], list[Path]], missing: Callable[[Settings], str | None] | None
) -> Tool:
    @tool(effects={"read"}, missing=missing)
    def skill_load(context: CallContext, name: str, file: str = "", offset: int = 0) -> str:
        """Load a skill's instructions, or a file that they refer to."""
        skills, problems = _find(context.grant, folders(context.session))
        if name not in skills:
            hint = did_you_mean(name, skills) or f" The skills are: {', '.join(skills) or 'none'}."
            raise ToolError(problems.get(name) or f"There is no skill '{name[:MAX_NAME]}'.{hint}")
        text = skills[name].shelf.text(file) if file else _instructions(skills[name])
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
