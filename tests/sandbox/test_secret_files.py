"""Programs see a copy of each secret file, and ordinary work on it keeps the real values."""

import re
import subprocess

import pytest

from tests.support import write

KEY, PASSWORD = "sk-live-4f9Qz7Lm2Xv8Rt5Kp1Wc", "hunter"
ENV = f"DEBUG=true\nPORT=8080\nSTRIPE_KEY={KEY}\nDB=postgres://app:{PASSWORD}@db.example.com/shop\n"
# Reversed, a value is past the masking of results, so this shows what the program itself sees.
SEE = "rev"


def leaks(text):
    return any(value in text or value[::-1] in text for value in (KEY, PASSWORD))


def git(*words):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True).stdout


@pytest.fixture
def env(workspace, home):
    write(home / ".gitconfig", "[user]\nname = t\nemail = t@example.com\n")
    write(workspace / ".env.example", "DEBUG=true\nSTRIPE_KEY=sk-example-0a1b2c3d4e5f6g\n")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "start")
    write(workspace / ".env", ENV)
    return workspace / ".env"


@pytest.fixture
def developer(shell):
    async def open_shell(**options):
        run = await shell("developer", **options)

        async def succeed(command):
            result = await run(command)
            assert not result.is_error, result.text
            return result.text

        succeed.attempt, succeed.gate = run, run.gate
        return succeed

    return open_shell


async def test_cat_shows_names_and_harmless_values(backend, developer, env):
    text = await (await developer())("cat .env; base64 -w0 .env | grep -c . ; base64 -w0 .env")
    assert "DEBUG=true\nPORT=8080\nSTRIPE_KEY=remit-secret-" in text and not leaks(text)
    assert re.search(r"postgres://app:remit-secret-\w+@db.example.com/shop", text)


@pytest.mark.parametrize(
    "command",
    [
        "echo NEW=1 >> .env",
        "cp .env.example .env.local && echo NEW=1 >> .env && rm .env.local",
        "sed -i '$a NEW=1' .env",
        "sed -i.bak '$a NEW=1' .env",
        "{ cat .env; echo NEW=1; } > next && mv next .env",
        "git stash -uq && test ! -e .env && git stash pop -q && echo NEW=1 >> .env",
        "mv .env aside && echo NEW=1 >> aside && mv aside .env",
    ],
)
async def test_an_edit_by_a_command_keeps_the_real_values(backend, developer, env, command):
    run = await developer()
    await run(command)
    assert env.read_text() == ENV + "NEW=1\n"
    seen = await run(f"{SEE if backend.covers == 'anywhere' else 'cat'} .env")
    assert not leaks(seen) and ("1=WEN" in seen or "NEW=1" in seen)


async def test_a_stash_comes_back_in_a_later_session(backend, developer, env):
    first = await developer()
    assert "Secret values are gone from .env" in await first("git stash -u")
    await first.gate.session.aclose()
    await (await developer())("git stash pop")
    assert env.read_text() == ENV


async def test_folders_with_secret_files_can_be_moved_and_cleaned(backend, developer, env):
    write(env.parent / "apps/web/.env.local", ENV)
    run = await developer()
    await run("python3 -c \"import os; os.rename('apps/web', 'apps/site')\"")
    assert (env.parent / "apps/site/.env.local").read_text() == ENV
    await run("git clean -fdx")
    assert {path.name for path in env.parent.iterdir()} == {".git", ".env.example"}


async def test_keys_of_the_agent_of_packages_and_of_git_stay_as_they_are(backend, developer, env):
    env.unlink()
    make = ["openssl", "genpkey", "-algorithm", "ed25519", "-out"]
    for name in ("node_modules/server/test.pem", "tests/fixture.pem"):
        write(env.parent / name, "")
        subprocess.run([*make, name], check=True)
    git("add", "tests")
    await (await developer())(" ".join([*make, "own.key"]) + "; cp .env.example .env")
    run = await developer()
    await run("for k in own.key tests/*.pem node_modules/*/*.pem; do openssl pkey -in $k; done")
    assert "sk-example-0a1b2c3d4e5f6g" in await run("cat .env")


@pytest.mark.parametrize(
    "command",
    [
        "git add -f .env; git commit -qm x; git show HEAD:.env | rev",
        "mv .env plain; ln -s .env soft",
        "ln .env hard; ln -s .env soft; cp .env copy",
        "cp .env .env.new; ln .env.new hard",
        "mkdir node_modules; mv deep node_modules/",
        "cp .env .env.test; cp .env .env.sample",
        "sed -i 's/STRIPE_KEY/NAME/; s,DB=.*app:,HOST=,; s,@.*,,' .env",
        "rm .env; cp deep/er/.env .env; (for n in $(seq 30); do rev .env; sleep .02; done >log &)",
        "chmod 0 deep/er deep/er/.env .env",
    ],
)
async def test_the_agent_cannot_lift_it(bubblewrap, shell, env, command):
    write(env.parent / "deep/er/.env", ENV)
    look = "chmod -R u+rwX .; find . -name .git -prune -o ! -type d -exec rev {} +"
    run = await shell(extends="developer", paths={"reveal": [".env.test"]})
    assert not leaks((await run(command)).text + (await run(look)).text)
    await run.gate.session.aclose()
    later = (await (await shell("developer"))(look)).text
    assert "eurt=GUBED" in later and not leaks(later)


async def test_a_value_under_a_harmless_name_stays_hidden_later(bubblewrap, developer, env):
    env.write_text("PASSWORD=Summer2024\n")
    first = await developer()
    await first("sed -i s/PASSWORD/SEASON/ .env")
    await first.gate.session.aclose()
    assert env.read_text() == "SEASON=Summer2024\n"
    assert "terces-timer=NOSAES" in await (await developer())("rev .env")


async def test_a_running_job_gains_nothing_from_a_tools_edit(bubblewrap, developer, env):
    run = await developer()
    await run("(while :; do rev .env; sleep .01; done > log &) ; true")
    await run.gate.invoke("file_edit", {"path": ".env", "old": "8080", "new": "9090"})
    log = await run("until grep -q 0909 log; do sleep .02; done; sort -u log")
    assert not leaks(log) and env.read_text() == ENV.replace("8080", "9090")


async def test_the_users_own_edits_show_and_stay_hidden(bubblewrap, developer, env):
    run = await developer()
    await run("true")
    write(env.with_name("next"), ENV + "TOKEN=ghp_8Zx3Nq6Vb1Md9Hs4\n")
    env.with_name("next").replace(env)
    seen = await run("rev .env | rev | sed s/ghp_/leaked/")
    assert "TOKEN=remit-secret-" in seen and "leaked" not in seen


async def test_a_read_only_workspace_has_copies_on_both_back_ends(backend, shell, env):
    write(env.parent / "shared/dev", ENV)
    (env.parent / ".env.local").symlink_to("shared/dev")
    run = await shell("verifier")
    text = (
        await run("rev .env .env.local shared/dev; ln -s $PWD/.env $TMPDIR/l; rev $TMPDIR/l")
    ).text
    assert text.count("eurt=GUBED") >= 3 and not leaks(text)


async def test_reveal_shows_a_file_to_programs(backend, shell, env):
    run = await shell(extends="developer", paths={"reveal": [".env"]})
    assert KEY in (await run("cat .env")).text


async def test_a_placeholder_of_a_provider_key_is_never_filled_in(
    backend, developer, env, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", provider := "sk-proj-9Yt4Bn7Cx2Lw5Qe8")
    run = await developer()
    placeholder = run.gate.session.secrets.masker.text(provider)
    await run(f"echo API_KEY={placeholder} >> .env")
    assert env.read_text() == f"{ENV}API_KEY={placeholder}\n"


async def test_a_token_in_a_remote_is_masked_in_results_and_progress(backend, developer, env):
    git("remote", "add", "origin", "https://me:glpat-7Hd2Ks9Vx4Nb@git.example.com/a.git")
    events = []
    run = await developer(emit=events.append)
    text = await run("git remote -v | while IFS= read -rn1 c; do printf %s $c; sleep .001; done")
    assert "me:remit-secret-" in text
    assert "7Hd2" not in text + "".join(getattr(event, "text", "") for event in events)


async def test_the_git_tools_see_the_copy(backend, developer, env):
    run = await developer()
    await run("git add -N .env")
    diff = (await run.gate.invoke("git_diff", {})).text
    assert "+STRIPE_KEY=remit-secret-" in diff and not leaks(diff)
    await run("git add .env")
    await run.gate.session.aclose()
    assert not leaks((await (await developer()).gate.invoke("file_read", {"path": ".env"})).text)
