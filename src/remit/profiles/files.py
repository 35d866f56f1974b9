"""From a file to a `Profile`, in whichever product's format it is."""

import os
import stat
from importlib import import_module
from pathlib import Path

from remit.core.errors import ConfigError
from remit.profiles.dialects.recognise import recognise
from remit.profiles.document import parse_document
from remit.profiles.fields import check_lengths
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles

MAX_FILE_BYTES = 1 << 20


def read_config_file(path: Path) -> bytes:
    """Read a small regular file. A cloned project could link one to a pipe or a device."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise ConfigError(f"{path} is not a regular file.")
            content = os.read(descriptor, min(status.st_size, MAX_FILE_BYTES) + 1)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise ConfigError("A path cannot hold a NUL character.") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return content


def decode(content: bytes, source: str) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{source}:{line}: not UTF-8 text; save it as UTF-8.") from None


def parse_profile(
    content: bytes,
    path: Path,
    settings: SettingsFiles,
    scope: str = "path",
    trusted: bool = True,
    dialect: str = "",
) -> Profile:
    """With no `dialect`, the file's folder, name and keys decide it."""
    document = parse_document(decode(content, str(path)), path, scope, trusted)
    module = import_module(f"remit.profiles.dialects.{dialect or recognise(document)}")
    profile: Profile = module.read(document, settings)
    check_lengths(profile, profile.origin)
    return profile
