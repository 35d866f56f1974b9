"""The user's configuration, as `config.toml` holds it."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]


class Folders(Struct, frozen=True):
    """Remit's own folders."""

    config: Path
    data: Path
    cache: Path

    @property
    def listings(self) -> Path:
        """A cache, but in the data folder: a forged listing would uncover hidden files."""
        return self.data / "listings"


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    # "auto", or one back end's name.
    backend: str = "auto"
    # The user vouches that Remit already runs in a container.
    in_container: bool = False
    # 0 for no limit.
    memory_mb: Count = 8192
    processes: Count = 2048
    # Variables that commands get on top of the harmless ones.
    pass_env: tuple[str, ...] = ()
    # Folders that commands may read on top of the system's and the toolchains'.
    read: tuple[str, ...] = ()


class WebSettings(Struct, frozen=True, forbid_unknown_fields=True):
    # "auto", "brave", "tavily", "searxng" or "ddgs".
    search: str = "auto"
    searxng_url: str | None = None
    chromium: str | None = None


class SubagentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    max_depth: Count = 3
    # Children that one agent may start, and how many of them run at once.
    max_children: Count = 200
    concurrency: Positive = 16
    timeout: Annotated[float, Meta(gt=0)] = 1800
    # Shared by all the descendants of one main agent.
    token_budget: Positive = 5_000_000


class CheckpointSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    keep_days: Positive = 14
    # For one workspace. Half is for its present files, and half for their earlier versions.
    max_mb: Positive = 4096
    # A larger file is left out, unless it is git's.
    max_file_mb: Positive = 256
    max_files: Positive = 200_000


class AuditSettings(Struct, frozen=True, forbid_unknown_fields=True):
    # Under a policy, the record is on and is kept for at least the default time.
    enabled: bool = True
    keep_days: Annotated[int, Meta(gt=0, le=100_000)] = 90


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    folders: Folders
    model: str | None = None
    # Overrides Remit's guess at the model's window, in tokens.
    context_window: Positive | None = None
    # Provider name to address, for a proxy or a server of one's own.
    base_urls: dict[str, str] = {}
    # Python files or modules that hold tools, plugins and profiles.
    plugins: tuple[str, ...] = ()
    # A PostgreSQL address or a SQLite file.
    database: str | None = None
    # False keeps no message of any session, and no audit record unless there is a policy.
    keep_sessions: bool = True
    knowledge: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    sandbox: SandboxSettings = SandboxSettings()
    web: WebSettings = WebSettings()
    subagents: SubagentSettings = SubagentSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    audit: AuditSettings = AuditSettings()

    @property
    def plugin_files(self) -> list[str]:
        return [name for name in self.plugins if name.endswith(".py")]
