"""`meet` is a meet, and nothing that is built on it ever allows more."""

import os

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from remit import Needs, Profile, Tool
from remit.policy.decisions import Decider
from remit.policy.limits import Limits, meet
from remit.policy.paths import link_resolver
from remit.profiles.limits import profile_limits
from remit.profiles.machine_policy import policy_limits
from remit.profiles.resolve import resolve

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
WORKSPACE = "/work/space"
PATHS = [".", "src", "src/*.py", "docs", "**/key", "/data", "/"]
HOSTS = ["a.test", "*.test", "localhost:80", "*"]
COMMANDS = ["git *", "git push *", "ls *", "*"]


def probe(name, effects, **needs):
    schema = {"properties": {"n": {"type": "integer"}}}
    return Tool(dict, name=name, effects=effects, parameters=schema, needs=lambda _: Needs(**needs))


FILES = ["src/a.py", "src/key", "docs/b", "c", "/data/d", "/etc/e"]
PROBES = [
    *(probe(f"read{n}", ["read"], reads=[path]) for n, path in enumerate(FILES)),
    *(probe(f"write{n}", ["write"], writes=[path]) for n, path in enumerate(FILES)),
    *(probe(f"get{n}", ["network"], urls=[host]) for n, host in enumerate(["a.test", "b.org"])),
    *(
        probe(f"run{n}", ["exec"], command=line)
        for n, line in enumerate(["git push x", "ls", "rm a"])
    ),
]
TOOLS = {tool.id: tool for tool in PROBES}


def some(items):
    return st.lists(st.sampled_from(items), max_size=2, unique=True)


def maybe(strategy):
    return st.none() | strategy


rule = st.builds(
    lambda outcome, tools, condition, test: {outcome: tools, condition: {"n": test}},
    st.sampled_from(["deny", "ask"]),
    st.sampled_from(["read*", "write0", "run*", "*"]),
    st.sampled_from(["when", "unless"]),
    st.sampled_from([1, 2, [2, 3], {"minimum": 2}, {"maximum": 1}]),
)


@st.composite
def fields(draw):
    behavior = dict.fromkeys(draw(some(["read_only", "no_network", "confirm_writes"])), True)
    bound = behavior.keys() & {"read_only", "no_network"}
    return {
        "tools": draw(st.just(["*"]) | some(["read*", "write*", "run*", "get0"])),
        "deny": draw(some(["read0", "run*", "get*"])),
        "behavior": behavior,
        "rules": draw(st.lists(rule, max_size=2)),
        "paths": {key: draw(maybe(some(PATHS))) for key in ("read", "write", "hide", "protect")},
        "hosts": draw(maybe(some(HOSTS))),
        "private_hosts": draw(maybe(some(HOSTS))),
        "commands": {key: draw(maybe(some(COMMANDS))) for key in ("allow", "ask", "deny")},
        "unconfined": draw(maybe(st.just(False) if bound else st.booleans())),
    }


limits = st.builds(
    lambda name, given: profile_limits(Profile(name, **given), WORKSPACE, []),
    st.sampled_from("abc"),
    fields(),
)


def meaning(limits):
    """Order, and which of two sources is named, change no decision."""
    return {
        field: None if value is None else set(value) if isinstance(value, tuple) else bool(value)
        for field, value in asdict(limits).items()
    }


@quick
@given(limits, limits, limits)
def test_meet_is_commutative_associative_and_idempotent(a, b, c):
    assert meaning(meet(a, b)) == meaning(meet(b, a))
    assert meaning(meet(meet(a, b), c)) == meaning(meet(a, meet(b, c)))
    assert meet(a, a) == a == meet(a, Limits()) == meet(Limits(), a)


def grant_of(profile, parent=None, host=None):
    names = {tool.id: tool.name for tool in PROBES}
    return resolve(profile, names, TOOLS.__getitem__, WORKSPACE, parent, host)[0]


def strictness(grant, tool):
    if tool.id not in grant.tools:
        return 2
    decision = Decider(grant).decide(tool, {"n": 2})
    return ["allow", "ask", "deny"].index(decision.outcome)


def assert_within(inner, outer, tools):
    for tool in tools:
        wide, narrow = strictness(outer, tool), strictness(inner, tool)
        # The question before an unconfined command goes when the command stays in the sandbox.
        asked_as_unconfined = outer.unconfined and tool.uses_sandbox and wide == 1
        assert narrow >= wide or asked_as_unconfined, tool.id


@quick
@given(fields(), fields(), st.booleans())
def test_no_child_passes_a_limit_of_its_parent(above, below, delegated):
    parent = grant_of(Profile("parent", delegates=["child"] if delegated else [], **above))
    child = grant_of(Profile("child", **below), parent)
    # A delegate may have other tools, and every other limit still binds them.
    outer = grant_of(Profile("parent", **above | {"tools": ["*"]})) if delegated else parent
    assert_within(child, outer, PROBES)
    assert parent.unconfined or not child.unconfined
    for host in ("a.test", "localhost"):
        assert parent.allows_private(host, 80) or not child.allows_private(host, 80)


@quick
@given(fields(), fields())
def test_extends_passes_no_limit_that_its_parent_states(above, below):
    # Tools add up, and a path list that the parent leaves out is the child's to set.
    above["tools"] = ["*"]
    for access in ("read", "write"):
        if above["paths"][access] is None:
            above["paths"][access] = ["/"]
    parent = Profile("parent", **above)
    child, outer = grant_of(Profile("child", extends=parent, **below)), grant_of(parent)
    assert_within(child, outer, PROBES)
    assert above["unconfined"] is not False or not child.unconfined
    if above["private_hosts"] is not None:
        assert outer.allows_private("a.test", 80) or not child.allows_private("a.test", 80)


@quick
@given(fields(), rule)
def test_adding_a_rule_never_allows_more(given, extra):
    with_rule = Profile("p", **given | {"rules": [extra, *given["rules"]]})
    assert_within(grant_of(with_rule), grant_of(Profile("p", **given)), PROBES)


@quick
@given(fields(), fields())
def test_adding_a_policy_never_allows_more(given, machine):
    profile, policy = Profile("p", **given), policy_limits(Profile("policy", **machine), WORKSPACE)
    alone, bound = grant_of(profile), grant_of(profile, host=policy)
    assert_within(bound, alone, PROBES)
    assert alone.unconfined or not bound.unconfined
    assert alone.allows_private("a.test", 80) or not bound.allows_private("a.test", 80)


def test_resolving_many_paths_at_once_agrees_with_realpath(tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    for name, target in {"link": "real", "real/up": "..", "dead": "gone/x", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    real = link_resolver()
    for name in ("link/inner/new", "link/up/link", "dead/y", "loop", "absent/a*", "real"):
        assert real(f"{tmp_path}/{name}") == os.path.realpath(tmp_path / name)
