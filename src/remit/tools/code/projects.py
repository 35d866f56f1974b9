"""Work out a project's own formatter, linter and test runner from its files."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.tools.code.languages import language_of
from remit.tools.files.fileio import is_folder, read_if_any

Job = Literal["format", "lint", "test"]
_PYTHON_FILES = (
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
    "tox.ini",
    "pytest.ini",
    "requirements.txt",
)
_LOCAL_PROGRAMS = (".venv/bin", "venv/bin", "node_modules/.bin")
_TASK_NAMES = {"format": ("format", "fmt"), "lint": ("lint",), "test": ("test", "check")}


class Project:
    """A folder to run commands in, and the file or folder in it that they are about."""

    def __init__(self, context: CallContext, root: Path, target: Path) -> None:
        self._context = context
        self.root = root
        self.is_file = not is_folder(context, target)
        self.is_whole = target == root
        # Starting with a dot, it can be neither an option nor an `@file` of arguments.
        self.target = "." if self.is_whole else f"./{target.relative_to(root)}"
        self._folders = _upwards(context, root)

    def text(self, *names: str) -> str:
        """Join the files of these names, here and in the workspace's folders above."""
        paths = (folder / name for folder in self._folders for name in names)
        return "\n".join(read_if_any(self._context, path) for path in paths)

    def read(self, name: str) -> str:
        return read_if_any(self._context, self.root / name)

    def has(self, *names: str) -> bool:
        return any(os.path.exists(folder / name) for folder in self._folders for name in names)

    def local(self, name: str) -> str | None:
        places = (folder / inner / name for folder in self._folders for inner in _LOCAL_PROGRAMS)
        return next((str(place) for place in places if os.path.isfile(place)), None)

    def find(self, name: str) -> str | None:
        return self.local(name) or shutil.which(name)

    def program(self, *names: str) -> str:
        """Return the first of these programs that the project has, else the first on PATH."""
        candidates = (*map(self.local, names), *map(shutil.which, names))
        if found := next(filter(None, candidates), None):
            return found
        raise ToolError(f"{' or '.join(names)} is not installed, in the project or on PATH.")


def _python(project: Project, job: Job, name: str) -> list[str]:
    if job == "test":
        return _python_tests(project, name)
    config = project.text("pyproject.toml", "setup.cfg", "tox.ini", ".pre-commit-config.yaml")
    if job == "format":
        black = re.search(r"\[tool\.black\]|id: black", config)
        program = project.program("black") if black else project.program("ruff", "black")
        options = ["format", "--no-cache", "--force-exclude"] if program.endswith("ruff") else []
        return [program, *options, project.target]
    if "[tool.ruff" in config or project.has("ruff.toml", ".ruff.toml"):
        program = project.program("ruff")
    elif "[flake8]" in config or project.has(".flake8"):
        program = project.program("flake8")
    elif "[tool.pylint" in config or project.has(".pylintrc", "pylintrc"):
        program = project.program("pylint")
    else:
        program = project.program("ruff", "flake8", "pylint")
    options = {
        "ruff": ["check", "--no-cache", "--no-fix", "--no-fix-only", "--output-format=concise"],
        "flake8": ["--extend-exclude=.venv,venv"] if "exclude" not in config else [],
        "pylint": ["--recursive=y", "--persistent=n"],
    }[os.path.basename(program)]
    return [program, *options, project.target]


def _python_tests(project: Project, name: str) -> list[str]:
    # A pytest from elsewhere would not see the packages of the project's own environment.
    own = project.local("python")
    pytest = project.local("pytest") if own else project.find("pytest")
    selection = ["-k", name] if name else []
    if pytest:
        python = shutil.which("python", path=os.path.dirname(pytest))
        # Through `python -m`, tests can import a project that is not installed.
        start = [python, "-m", "pytest"] if python else [pytest]
        target = [] if project.is_whole else [project.target]
        return [*start, "-q", "--tb=short", "-rfE", "--color=no", *selection, *target]
    if project.has("pytest.ini", "conftest.py") or "pytest" in project.text(*_PYTHON_FILES):
        raise ToolError("The project uses pytest, which is not installed in its environment.")
    start = [own or project.program("python3", "python"), "-m", "unittest"]
    if project.is_file:
        return [*start, *selection, str(project.root / project.target)]
    folder = "./tests" if project.is_whole and (project.root / "tests").is_dir() else project.target
    return [*start, "discover", *selection, "-s", folder]


class _Package(msgspec.Struct):
    scripts: dict[str, str] = {}


def _javascript(project: Project, job: Job, name: str) -> list[str]:
    try:
        text = project.read("package.json").encode(errors="replace")
        scripts = msgspec.json.decode(text or b"{}", type=_Package).scripts
    except msgspec.DecodeError as error:
        raise ToolError(f"package.json cannot be read: {error}") from None
    script = next((task for task in _TASK_NAMES[job] if task in scripts), None)
    target = [] if project.is_whole else [project.target]
    if job == "test":
        runner = scripts.get(script or "", "node --test")
        flags = {"node ": "--test-name-pattern", "mocha": "--grep", "playwright": "--grep"}
        flag = next((flags[word] for word in flags if word in runner), "--testNamePattern")
        arguments = [f"{flag}={name}"] * bool(name) + target
        if script:
            return _run_script(project, script, arguments)
        return [project.program("node"), "--test", *arguments]
    if project.has("biome.json", "biome.jsonc"):
        direct = ["biome", job, *["--write"] * (job == "format")]
    else:
        direct = ["prettier", "--write", "--log-level=warn"] if job == "format" else ["eslint"]
    # A script covers the whole project, so for a part of it the program itself is better.
    if script and (project.is_whole or not project.find(direct[0])):
        return _run_script(project, script, [])
    return [project.program(direct[0]), *direct[1:], project.target]


def _run_script(project: Project, script: str, arguments: list[str]) -> list[str]:
    locks = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}
    for lock, manager in locks.items():
        if project.has(lock) and (program := project.find(manager)):
            return [program, "run", script, *arguments]
    return [project.program("npm"), "run", "--silent", script, "--", *arguments]


def _go(project: Project, job: Job, name: str) -> list[str]:
    if job == "format":
        return [project.program("gofmt"), "-w", project.target]
    packages = os.path.dirname(project.target) if project.is_file else f"{project.target}/..."
    if job == "test":
        return [project.program("go"), "test", *[f"-run={name}"] * bool(name), packages]
    if project.has(".golangci.yml", ".golangci.yaml", ".golangci.toml"):
        return [project.program("golangci-lint"), "run", packages]
    return [project.program("go"), "vet", packages]


def _rust(project: Project, job: Job, name: str) -> list[str]:
    if job == "format" and project.is_file:
        edition = re.search(r"""^edition *= *["'](\d+)""", project.text("Cargo.toml"), re.M)
        options = [f"--edition={edition[1]}"] if edition else []
        return [project.program("rustfmt"), *options, project.target]
    cargo = project.program("cargo")
    if job == "format":
        return [cargo, "fmt"]
    if job == "lint":
        return [cargo, "clippy", "--quiet", "--all-targets", "--message-format=short"]
    one_file = re.fullmatch(r"\./tests/([^/]+)\.rs", project.target)
    selection = [f"--test={one_file[1]}"] if one_file else []
    return [cargo, "test", "--quiet", "--no-fail-fast", *selection, *[name] * bool(name)]


def _make(project: Project, job: Job, name: str) -> list[str]:
    rules = project.read("Makefile")
    task = next((task for task in _TASK_NAMES[job] if re.search(rf"^{task} *:", rules, re.M)), "")
    if not task:
        raise ToolError(f"The Makefile has no `{job}` target. Run the command in a shell.")
    if name:
        raise ToolError("`make` cannot select tests by name. Leave `name` out.")
    return [project.program("make"), task]


class _Kind(NamedTuple):
    languages: tuple[str, ...]
    markers: tuple[str, ...]
    command: Callable[[Project, Job, str], list[str]]


_KINDS = (
    _Kind(("Python",), _PYTHON_FILES, _python),
    _Kind(("Rust",), ("Cargo.toml",), _rust),
    _Kind(("Go",), ("go.mod",), _go),
    _Kind(("JavaScript", "TypeScript"), ("package.json",), _javascript),
    _Kind((), ("Makefile",), _make),
)


def plan(context: CallContext, job: Job, target: Path, name: str = "") -> tuple[Project, list[str]]:
    """Choose the command: by a file's language, else by the nearest project file."""
    if name.startswith(("-", "@")) or not name.isprintable() or len(name) > 1000:
        raise ToolError("`name` is part of a test's name: one line, not starting with - or @.")
    folder = target if is_folder(context, target) else target.parent
    folders = _upwards(context, folder)
    kinds = _kinds_of([target.name] if folder != target else [])
    marked = (
        (root, kind)
        for root in folders
        for kind in kinds or _KINDS
        if any(os.path.isfile(root / marker) for marker in kind.markers)
    )
    if found := next(marked, None):
        root, kind = found
    elif kinds := kinds or _kinds_of(os.listdir(folder) if folder == target else []):
        root, kind = folders[-1], kinds[0]
    else:
        markers = ", ".join(kind.markers[0] for kind in _KINDS)
        raise ToolError(f"No project file ({markers}) is in or above that path. Give a `path`.")
    project = Project(context, root, target)
    return project, kind.command(project, job, name)


def _kinds_of(files: list[str]) -> list[_Kind]:
    names = {language.name for file in files if (language := language_of(file))}
    return [kind for kind in _KINDS if names.intersection(kind.languages)]


def _upwards(context: CallContext, folder: Path) -> list[Path]:
    return [folder, *(above for above in folder.parents if above.is_relative_to(context.workspace))]
