"""Find a `local:` model's files: in a folder, in the Hugging Face cache, or on the hub."""

import os
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError, ModelError

# SmolLM3-3B answers as many questions of benchmarks/local_model.py, and is nearly twice the size.
EMBEDDED_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
_EMBEDDED_BYTES = 3_426_000_000
_PROGRESS_SECONDS = 10
_FILES = ["*.json", "*.jinja", "model*.safetensors", "tokenizer.model"]


def download_needed(name: str) -> str | None:
    """Say what a `local:` model would download, or nothing if it is at hand or not local."""
    if not name.startswith("local:") or find(name):
        return None
    repo, _ = _split(name)
    size = _EMBEDDED_BYTES if name == EMBEDDED_MODEL else _size(name)
    amount = f"{size / 1e9:.1f} GB" if size else "size unknown"
    from huggingface_hub.constants import HF_HUB_CACHE

    return f"This downloads {repo} ({amount}) from Hugging Face, into {HF_HUB_CACHE}."


def find(name: str) -> Path | None:
    """Return the model's folder or GGUF file, if it is whole on this machine."""
    if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
        raise ConfigError(f"{name} needs Remit's `local` extra: pip install '.[local]'")
    path = Path(os.path.expanduser(name.removeprefix("local:")))
    # A cloned project must not stand in for the default model with a folder of its name.
    if name != EMBEDDED_MODEL and os.path.exists(path):
        if path.suffix != ".gguf" and not (path / "config.json").is_file():
            raise ConfigError(f"{path} is neither a .gguf file nor a folder with a config.json.")
        return path.absolute()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import try_to_load_from_cache

    repo, gguf = _split(name)
    cached = try_to_load_from_cache(repo, gguf or "config.json")
    if not isinstance(cached, str):
        return None
    if gguf:
        return Path(cached)
    return Path(cached).parent if _is_whole(Path(cached).parent) else None


def download(name: str, tell: Callable[[str], None]) -> Path:
    from huggingface_hub import snapshot_download

    repo, gguf = _split(name)
    tell(f"Downloading {repo} from Hugging Face.")
    try:
        wanted = [gguf] if gguf else _FILES
        folder = Path(snapshot_download(repo, allow_patterns=wanted, tqdm_class=_progress(tell)))
    except Exception as error:
        # The hub's client lets its HTTP library's errors through.
        raise ModelError(f"Cannot download {repo}: {' '.join(str(error).split())}") from None
    if not ((folder / gguf).is_file() if gguf else _is_whole(folder)):
        raise ModelError(f"{repo} has no {gguf or 'safetensors weights with a tokenizer.json'}.")
    return folder / gguf


def _progress(tell: Callable[[str], None]) -> Any:
    """Make a progress bar class that speaks in lines, at most every ten seconds."""
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    due = time.monotonic() + _PROGRESS_SECONDS

    class Progress(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            # Without a terminal the bar would turn itself off.
            options["disable"] = False
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal due
            if self.unit == "B" and self.n and self.total and time.monotonic() > due:
                due = time.monotonic() + _PROGRESS_SECONDS
                tell(f"Downloaded {self.n / 1e9:.2f} of {self.total / 1e9:.2f} GB.")

    return Progress


def _split(name: str) -> tuple[str, str]:
    """Read `owner/repo` or `owner/repo/file.gguf`."""
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    target = name.removeprefix("local:")
    parts = target.split("/", 2)
    repo, gguf = "/".join(parts[:2]), "".join(parts[2:])
    try:
        validate_repo_id(repo)
        if "/" in repo and bool(gguf) == target.endswith(".gguf"):
            return repo, gguf
    except ValueError:
        pass
    raise ConfigError(f"{target} is not a folder, a .gguf file or a hub id such as owner/model.")


def _is_whole(folder: Path) -> bool:
    """An interrupted download leaves the small files and not the weights."""
    shards = [path.name for path in folder.glob("model-*-of-*.safetensors")]
    all_shards = bool(shards) and len(shards) == int(Path(shards[0]).stem.rpartition("-")[2])
    weights = all_shards or (folder / "model.safetensors").exists()
    return weights and all((folder / f"tokenizer{end}.json").exists() for end in ("", "_config"))


def _size(name: str) -> int:
    from huggingface_hub import model_info

    repo, gguf = _split(name)
    try:
        files = model_info(repo, files_metadata=True, timeout=10).siblings or []
    except Exception:
        # The download itself will say what is wrong.
        return 0
    wanted = [gguf] if gguf else _FILES
    return sum(f.size or 0 for f in files if any(map(Path(f.rfilename).match, wanted)))
