"""Load tools, hooks and profiles from Python: the config's `plugins`, and installed packages."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from remit.context.extensions import Plugin
from remit.core.errors import ConfigError
from remit.core.tool import Tool
from remit.profiles.files import read_config_file
from remit.profiles.profile import DynamicProfile, Profile

ENTRY_POINT_GROUP = "remit.plugins"


class Extensions:
    def __init__(self) -> None:
        self.tools: list[Tool] = []
        self.plugins: list[Plugin] = []
        self.profiles: dict[str, Profile | DynamicProfile] = {}

    def add(self, item: Any) -> None:
        """Take one object, a list of them, or all that a module holds at its top level."""
        if isinstance(item, Tool) and item not in self.tools:
            self.tools.append(item)
        elif isinstance(item, Plugin) and item not in self.plugins:
            self.plugins.append(item)
        elif isinstance(item, Profile | DynamicProfile):
            self.profiles[item.name] = item
        elif isinstance(item, list | tuple):
            for each in item:
                self.add(each)
        elif isinstance(item, ModuleType):
            self._add_module(item)

    def _add_module(self, module: ModuleType) -> None:
        public = [value for name, value in vars(module).items() if not name.startswith("_")]
        self.add([value for value in public if not isinstance(value, ModuleType | list | tuple)])
        # A hook that is written and never runs would be a restriction that does nothing.
        made = [*self.plugins]
        made += [p for each in public if isinstance(each, Profile) for p in each.plugins]
        kinds = [each for each in public if isinstance(each, type) and issubclass(each, Plugin)]
        for kind in kinds:
            is_base = kind is Plugin or any(kind in other.__mro__[1:] for other in kinds)
            if not is_base and not any(isinstance(plugin, kind) for plugin in made):
                self.add(kind())


def load_extensions(names: Iterable[str]) -> Extensions:
    extensions = Extensions()
    for name in dict.fromkeys(names):
        try:
            extensions.add(_run_file(Path(name)) if name.endswith(".py") else import_module(name))
        except (Exception, SystemExit) as error:
            raise _broken(name, error) from error
    for point in _entry_points(tuple(sys.path)):
        try:
            extensions.add(point.load())
        except Exception as error:
            raise _broken(point.value, error) from error
    return extensions


def _run_file(path: Path) -> ModuleType:
    # From the source alone: a cached .pyc beside it would not be the file that was trusted.
    module = ModuleType(f"remit_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(read_config_file(path), path, "exec"), vars(module))
    return module


def _broken(name: str, error: BaseException) -> ConfigError:
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == name]
    line = frames[-1].lineno if frames else getattr(error, "lineno", None)
    where = f"{name}:{line}" if line else name
    return ConfigError(f"{where}: the plugin failed to load: {type(error).__name__}: {error}")


@cache
def _entry_points(search_path: tuple[str, ...]) -> Iterable[Any]:
    """As with imports, a process does not look again for what is installed while it runs."""
    # importlib.metadata would add a quarter to start-up, so first see whether any package needs it.
    if not any(ENTRY_POINT_GROUP.encode() in each for each in _entry_point_files(search_path)):
        return ()
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _entry_point_files(search_path: Iterable[str]) -> Iterator[bytes]:
    for folder in filter(os.path.isdir, search_path):
        for name in os.listdir(folder):
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError), open(f"{folder}/{name}/entry_points.txt", "rb", 0) as file:
                    yield file.read()
