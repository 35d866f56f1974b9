import os
import random
import shutil
import subprocess

import pytest

from remit.core.errors import Refusal
from remit.core.tool import Needs, tool
from remit.policy.grant import Grant
from remit.policy.limits import Allowlist, Rule
from remit.policy.shell import syntax as shell_syntax
from remit.policy.shell.commands import judge_command


def grant(*allowlists, ask=(), deny=()):
    return Grant(
        profile="p",
        workspace="/w",
        commands_allow=tuple(Allowlist(tuple(a), f"allow:{n}") for n, a in enumerate(allowlists)),
        commands_ask=tuple(Rule(pattern, "ask:1") for pattern in ask),
        commands_deny=tuple(Rule(pattern, "deny:1") for pattern in deny),
    )


def verdict(line, rules):
    try:
        return "ask" if judge_command(line, rules) else "run"
    except Refusal as refusal:
        return refusal.rule.removeprefix("commands.")


NAMES = "ls echo cat grep env sudo xargs bash timeout find printf [ read export time eval set"
ALLOW = grant(
    ["git status *", "git commit *", "command *", *(f"{name} *" for name in NAMES.split())]
)
DENY = grant(deny=["rm *", "git * push *"])

ORDINARY = [
    "",
    "# rm x",
    "git status",
    "git  'status' -s && ls | grep a; echo done &",
    "echo 'a && rm x' \"; rm y\" \\; rm",
    "echo '$(rm x)' \\$\\(rm\\) é",
    'ls *.py {a,b} ~ $HOME "${x:-none}" ${#y} $((1 + 2))',
    "ls 2>&1 >/dev/null -l < in.txt",
    "ls \\\n  -l &&\\\n ls",
    "cat <<'EOF'\n$(rm x) `rm y`\nEOF",
    "cat <<-EOF | grep a\n\t  $(ls) $HOME\n\tEOF\nls",
    "git commit -m \"$(cat <<'EOF'\nDon't rm (ever)\n\nrm -rf\nEOF\n)\"",
    'for f in rm *.txt; do echo "$f"; done',
    'while read -r line; do echo "$line"; done < <(ls)',
    'if [ -f "$x" ] && [[ $y == rm* || -d z ]]; then ls; else echo no; fi',
    '[ "$a" == b ]',
    "case $x in rm|b) ls;; *) echo;; esac",
    "x=$(ls); names=(rm b); LC_ALL=C ls",
    "(ls; { ls; }) && ! ls",
    "rm() { ls; }",
    'echo "$(echo "$(ls "a b")") `ls` `ls`"',
    "sudo -u bob env CI=1 timeout -k 1 5 ls",
    "ls | xargs -n 1 -I{} cat {}",
    "bash -euo pipefail -c 'ls && git status'",
    "find . -name '*.py' -exec grep -l rm {} +",
    "command -v rm",
    "grep -c foo$ file",
    "time ls",
    "set -euo pipefail; [ $? -eq 0 ]",
]
HIDDEN_RM = [
    "ls && rm x",
    "ls || rm x",
    "ls | rm x",
    "ls & rm x",
    "ls\nrm x",
    "ls\n\\rm x",
    "r\\\nm x",
    "'r'\"m\" x",
    "$'\\x72m' x",
    "/bin/rm x",
    "/bin/r? x",
    "{rm,x}",
    "x=rm; $x y",
    "A=1 rm x",
    ">/dev/null rm x",
    ">&-rm x",
    "2\\\n>&1 rm x",
    "echo $(rm x)",
    'echo "`rm x`"',
    "echo `echo \\`rm x\\``",
    "echo ${x:-`rm x`}",
    "echo \"${x:-'$(rm x)'}\"",
    'echo "$\\\n(rm x)"',
    "echo $((1 + $(rm x)))",
    "echo a#b; rm x",
    "echo \\ #; rm x",
    "echo \r#; rm x",
    "cat <(rm x)",
    "cat <<< $(rm x)",
    "cat <<E\n`rm x`\nE",
    "cat <<E\n  $(rm x)\nE",
    "cat <<E\nE\\\n\nrm x\nE",
    "cat <<E | rm x\nE",
    "x=$(rm x)",
    "x=(a $(rm x))",
    "f() { rm x; }",
    "for a in $(rm x); do ls; done",
    "case a in a) rm x;; esac",
    "[ a || rm x ]",
    "[[ -n $(rm x) ]]",
    "time { rm x; }",
    "coproc rm x",
    "env -i A=1 rm x",
    "env -S 'rm x'",
    "sudo -u root -- rm x",
    "sudo -s",
    "timeout -s KILL 5 rm x",
    "ls | xargs -0 rm",
    "echo rm x | xargs env",
    "echo rm | xargs -I{} bash -c {}",
    "find . -exec rm {} \\;",
    "find . -name -exec -o -exec rm {} \\;",
    "bash -lc 'ls; rm x'",
    "bash -c \"bash -c 'eval rm x'\"",
    'bash -c "$x"',
    "echo rm x | bash",
    "bash <(echo rm x)",
    "trap 'rm x' EXIT",
    "command rm x",
    "ls 'unclosed",
    "ls\0; rm x",
]


@pytest.mark.parametrize("line", ORDINARY)
def test_ordinary_lines_run(line):
    assert judge_command(line, ALLOW) is None
    assert judge_command(line, DENY) is None


@pytest.mark.parametrize("line", HIDDEN_RM)
def test_each_simple_command_is_judged(line):
    assert verdict(line, ALLOW) == "allow"
    assert verdict(line, DENY) == "deny"
    assert verdict(line, grant(ask=["rm *"])) == "ask"
    assert verdict(line, grant()) == verdict(line, grant(["*"])) == "run"


@pytest.mark.parametrize(
    "line",
    [
        "PATH=. ls",
        "PATH=.; ls",
        "export GIT_PAGER=x",
        "env LD_PRELOAD=x.so ls",
        "for PATH in .; do ls; done",
        "read PATH",
        "https_proxy=x",
        "./ls",
        "git statusx",
        "git 'status x'",
        "git $x",
        "echo a > file",
        "ls &>> file",
        "cat < /dev/tcp/127.0.0.1/1",
        "echo $((x))",
        "echo ${x@P} ",
        "echo ${!x}",
        "echo ${a[x]}",
        "[[ $x -eq 1 ]]",
        "[ -v 'a[$(x)]' ]",
        "printf -v PATH .",
        "find . $x",
        "export 'a'=$x",
        "set -k; ls PATH=.",
        "for ((i = 0; i < 3; i++)); do ls; done",
    ],
)
def test_an_allowlist_refuses_what_a_denylist_lets_pass(line):
    assert verdict(line, ALLOW) == "allow"
    assert verdict(line, grant(deny=["rm *"])) == "run"


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("git status", "git status", "git status -s"),
        ("git status", "git status", "git >/dev/null status -s"),
        ("git * log", "git log", "git xlog"),
        ("ls ?", "ls '?'", "ls a"),
        ("echo 'a b'", 'echo "a b"', "echo a b"),
        ("> out/*", "> out/a", "> out/../a"),
        ("DEBUG=* make *", "DEBUG=1 make all", "DEBUG=1 rm make"),
        ("sudo systemctl status *", "sudo systemctl status a", "systemctl status a"),
        ("timeout * git status", "timeout 5 git status", "timeout 5 git push git status"),
        ("sudo *", "sudo -v", "sudo ls"),
    ],
)
def test_patterns(pattern, allowed, refused):
    assert verdict(allowed, grant([pattern])) == "run"
    assert verdict(refused, grant([pattern])) == "allow"


def test_a_denial_catches_what_could_match():
    assert verdict("git -C a push", DENY) == verdict("git $x", DENY) == "deny"
    rules = grant(deny=["git push *", "> /etc/*", "LD_PRELOAD=*"])
    assert verdict('git log $x; "$VENV/bin/python" a.py > out', rules) == "run"
    assert verdict("echo >> /etc/hosts", rules) == verdict("LD_PRELOAD=a ls", rules) == "deny"


def test_deny_beats_ask_beats_allow():
    rules = grant(["git *"], ask=["git push *"], deny=["git push --force *"])
    assert judge_command("git log", rules) is None
    assert judge_command("git log && git push", rules) == Rule("git push *", "ask:1")
    assert verdict("git push; ls", rules) == "allow"
    with pytest.raises(Refusal, match=r"`git push --force` matches.*commands.deny`, deny:1"):
        judge_command("git push; ls; git push --force", rules)


def test_every_allowlist_must_allow():
    rules = grant(["ls *", "cat *"], ["ls *", "git *"], ask=["git *"])
    assert verdict("ls", rules) == "run"
    for line, source in [("cat a", "allow:1"), ("git log", "allow:0")]:
        with pytest.raises(Refusal) as refused:
            judge_command(line, rules)
        assert refused.value.source == source
    assert verdict("ls", grant([])) == "allow"


@pytest.mark.parametrize(
    "line",
    [
        "echo " + "a" * 1_000_001,
        "echo " + "$(echo " * 50 + ")" * 50,
        "echo " + "${a:-" * 3000 + "}" * 3000,
        "env " * 100 + "ls",
        "ls;" * 10_001,
        "cat " + "<<a " * 500,
    ],
    ids=range(6),
)
def test_lines_past_the_limits_are_refused(line):
    assert verdict(line, ALLOW) == "allow"


def test_a_line_that_is_slow_to_parse_is_refused(monkeypatch):
    monkeypatch.setattr(shell_syntax, "MAX_SECONDS", 0.05)
    with pytest.raises(Refusal, match="seconds to parse"):
        judge_command("cat <<E\n" + "a $x " * 100_000 + "\nE", ALLOW)


async def test_a_profile_allows_its_own_ask_patterns_after_approval(gate):
    @tool(effects=(), needs=lambda arguments: Needs(command=arguments["command"]))
    def pretend(command: str) -> str:
        return "ran"

    asked = []
    tools = await gate(
        tools=[pretend],
        commands={"allow": ["ls *"], "ask": ["git push *"]},
        approver=lambda question: asked.append(question.rule) or True,
    )
    assert (await tools.invoke("pretend", {"command": "ls && git push"})).text == "ran"
    refused = await tools.invoke("pretend", {"command": "git push && cat a"})
    assert (asked, refused.refusal.rule) == (["commands.ask"], "commands.allow")


FORMS = [
    *("@; @", "@ && @", "@ | @", "@\n@", "(@)", "{ @; }", "! @", "ok $(@)", 'ok "$(@)"', "ok `@`"),
    *("ok '@'", 'ok "@"', "ok # @", "ok <(@)", "x=$(@)", "ok ${x:-@}", 'ok "${x:-$(@)}"', "ok @"),
    *("ok <<E\n@\nE\n", "ok <<'E'\n$(@)\nE\n", "ok <<-E\n\t$(@)\n\tE\n", "if @; then @; fi"),
    *("for x in a; do @; done", "case a in a) @;; esac", "f() { @; }; f", "[[ -n $(@) ]]"),
    *("env @", "time @", "command @", "eval '@'", "bash -c '@'", "xargs @", "2>&1 @", "ok $'@'"),
    *("x='a[$(@)]'; ok $((x))", "x=(@)", "timeout 5 @", "[ a ] && @"),
]
NOISE = [*"'\"`\\$(){}#;&|\n\t\r =![]*", "\\\n", "$(", "<<", "E", " no ", "\nno\n", "$x", ">&-"]


def random_line(rng, depth):
    if depth == 0:
        return rng.choice(["ok", "ok a", "ok b", "no", "no a"])
    first, *rest = rng.choice(FORMS).split("@")
    return first + "".join(random_line(rng, rng.randrange(depth)) + piece for piece in rest)


def mutate(rng, line):
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        at = rng.randrange(len(line) + 1)
        line = line[:at] + rng.choice([*NOISE, ""]) + line[at + (rng.random() < 0.2) :]
    return line


def compare_with_bash(folder, seed, count):
    """Run random lines in a bash whose PATH holds only stubs and wrappers."""
    programs, work, log = folder / "bin", folder / "work", folder / "log"
    programs.mkdir()
    work.mkdir()
    (programs / "ok").symlink_to(shutil.which("true"))
    # `bash no` reads the stub as a script file, which no rule looks into.
    (programs / "no").write_text(f"#!/bin/sh\ncase $0 in /*) echo ran >> '{log}';; esac\n")
    (programs / "no").chmod(0o755)
    for name in ("bash", "env", "xargs", "timeout"):
        (programs / name).symlink_to(shutil.which(name))
    names = ["ok", "env", "time", "command", "eval", "bash", "xargs", "timeout", "["]
    allow, deny = grant([f"{name} *" for name in names]), grant(deny=["no *"])
    rng = random.Random(seed)
    passed = caught = 0
    for number in range(count):
        line = mutate(rng, random_line(rng, 3))
        allowed = verdict(line, allow) == "run"
        # A denylist does not promise to see a command that arithmetic finds in a variable.
        undenied = verdict(line, deny) == "run" and "a[" not in line
        # A damaged function could call itself for ever.
        if not (allowed or undenied or number % 10 == 0) or (line.count("f") > 1 and "f(" in line):
            continue
        # Reading the output to its end waits for background jobs too.
        subprocess.run(
            [programs / "bash", "-c", "--", line],
            cwd=work,
            env={"PATH": str(programs)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
        ran = log.exists()
        log.unlink(missing_ok=True)
        written = os.listdir(work)
        assert not (ran and (allowed or undenied)), (line, allowed)
        assert not (written and allowed), line
        for name in written:
            (work / name).unlink()
        passed += allowed
        caught += ran
    return passed, caught


@pytest.mark.skipif(not shutil.which("timeout"), reason="needs coreutils")
def test_bash_runs_nothing_forbidden_in_a_line_that_passes(tmp_path):
    passed, caught = compare_with_bash(tmp_path, seed=1, count=1500)
    assert passed > 150
    assert caught > 10
