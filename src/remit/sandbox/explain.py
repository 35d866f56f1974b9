"""Tell the model what the sandbox does, and which rule stopped a command."""

import os
import re

from remit.core.errors import Refusal
from remit.core.settings import SandboxSettings
from remit.policy.grant import Grant
from remit.policy.limits import BUILT_IN
from remit.sandbox.backend import Launch
from remit.sandbox.layout import Layout
from remit.sandbox.paths import inside_any, within
from remit.sandbox.scratch import in_scratch

_DENIED = r"read-only file system|permission denied|resource busy|cross-device|\bEROFS\b|\bEACCES\b"
_NOT_PERMITTED = r"operation not permitted|\bEPERM\b"
_MISSING = r"no such file|\bENOENT\b"
_OFFLINE = (
    r"network is unreachable|name resolution|could not resolve|name or service not known"
    r"|connection refused|couldn.t connect|failed to connect|dns error|\bEAI_AGAIN\b|\bENOTFOUND\b"
    r"|\bECONNREFUSED\b|\bENETUNREACH\b|not an allowed host|tunnel.* 403|403.* proxy"
    r"|network.* disabled|--offline|nodename nor servname"
)
_MEMORY = r"\bMemoryError\b|cannot allocate memory|out of memory|bad_alloc|failed to allocate"
_FORK = r"fork.*(temporarily unavailable|retry)|cannot fork|can't start new thread"
_WORD = r"""[^\s'"`‘’:,()\[\]]+"""  # noqa: RUF001 (the quotes of GNU's messages)


def notes(grant: Grant, launch: Launch) -> str:
    said = []
    if launch.layout and set(launch.discarding) & set(launch.layout.discardable):
        said.append("writes to the workspace seem to work but are discarded (read_only)")
    elif grant.read_only and not grant.throwaway:
        said.append("the workspace is read-only")
    if grant.no_network:
        said.append("no network")
    elif grant.hosts:
        said.append("only the allowed hosts can be reached")
    return f"Sandbox: {'; '.join(said)}. Scratch folder: $TMPDIR." if said else ""


def explain(
    output: str,
    grant: Grant,
    settings: SandboxSettings,
    backend: str,
    layout: Layout,
    launch: Launch,
) -> str:
    output = output[-8000:]

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, output, re.IGNORECASE))

    if refusal := _path_refusal(output, grant, layout):
        return _because(refusal.reason, refusal.rule, refusal.source)
    if says(_OFFLINE) and grant.no_network:
        return _because("commands have no network", "no_network", grant.no_network)
    if says(_OFFLINE) and grant.hosts:
        listed = grant.hosts[-1]
        reason = f"commands reach only {', '.join(listed.patterns) or 'nothing'}"
        return _because(reason, "hosts", listed.source)
    if backend == "landlock" and says(r"protocol not supported|\bEPROTONOSUPPORT\b|shmget"):
        return (
            "The fallback sandbox (Landlock) has no UDP and no System V shared memory. "
            "Install bubblewrap to run such commands; see `remit doctor`."
        )
    if not launch.unix_sockets and says(_NOT_PERMITTED) and says(r"socket|listen|connect"):
        return "The sandbox allows no unix sockets here, since they could reach other programs."
    if settings.memory_mb and says(_MEMORY):
        return f"A command may use {settings.memory_mb} MB (`sandbox.memory_mb` in config.toml)."
    if settings.processes and says(_FORK):
        return f"A command may run {settings.processes} processes (`sandbox.processes`)."
    return ""


def _path_refusal(output: str, grant: Grant, layout: Layout) -> Refusal | None:
    """Judge the paths in the last error lines, as the gate would."""
    lines = output.splitlines()
    denied = [line for line in lines if re.search(_DENIED, line, re.IGNORECASE)][-5:]
    missing = [line for line in lines if re.search(_MISSING, line, re.IGNORECASE)][-5:]
    for line in denied + missing:
        # The first word is the program's own name.
        for word in reversed(re.findall(_WORD, line.replace("\0", ""))[1:40]):
            path = os.path.realpath(os.path.join(grant.workspace, word))
            # Whether a file exists outside is not the model's to learn, so only names count.
            if not ("/" in word or "." in word.rstrip(".") or inside_any(path, layout.hidden)):
                continue
            if path.startswith(("/dev/", "/proc/")) or in_scratch(path):
                continue
            try:
                if not inside_any(path, layout.visible) or inside_any(path, layout.hidden):
                    if line in missing and path.startswith("/tmp/"):
                        continue
                    grant.check_read(path)
                elif line in denied and not (grant.throwaway and within(path, grant.workspace)):
                    grant.check_write(path)
            except Refusal as refusal:
                return refusal
    if re.search("read-only file system", output, re.IGNORECASE) or (denied and grant.read_only):
        if grant.read_only and not grant.throwaway:
            return Refusal("files cannot be changed; use $TMPDIR", "read_only", grant.read_only)
        reason = "commands write only to the writable paths that exist, and to $TMPDIR"
        return Refusal(reason, "paths.write", grant.paths_limited or BUILT_IN)
    return None


def _because(reason: str, rule: str, source: str) -> str:
    return f"The sandbox may be the cause: {reason} (rule `{rule}`, {source})."
