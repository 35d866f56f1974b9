"""Rules on the source that import-linter cannot state."""

import re
from pathlib import Path

import remit

SOURCE = Path(remit.__file__).parent


def test_no_folder_has_more_than_25_modules():
    sizes = {folder: len(list(folder.glob("*.py"))) for folder in SOURCE.glob("**/")}
    assert [folder for folder, size in sizes.items() if size > 25] == []


def test_only_policy_builds_or_changes_a_grant():
    making = re.compile(r"\bGrant\(|\breplace\(\s*(\w+\.)*_?grant\b")
    outside = (path for path in SOURCE.rglob("*.py") if SOURCE / "policy" not in path.parents)
    assert [path.name for path in outside if making.search(path.read_text())] == []
