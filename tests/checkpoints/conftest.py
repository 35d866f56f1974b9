import pytest

from tests.checkpoints.support import sh
from tests.support import write


@pytest.fixture
def repository(workspace, home):
    """With a second branch, a stash, and staged, unstaged, untracked and ignored work."""
    write(home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    sh(
        "git init -q -b main --template=; echo '*.log' > .gitignore; echo 1 > a; echo 1 > b;"
        "git add .; git commit -qm Start; git branch side; echo stashed > a; git stash -q;"
        "echo staged > a; git add a; echo unstaged > b; echo new > thesis.txt; echo x > notes.log"
    )
    return workspace


@pytest.fixture
def configure(home):
    return lambda text: write(home / ".config/remit/config.toml", f"[checkpoints]\n{text}\n")
