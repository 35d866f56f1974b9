"""What every benchmark needs: peers in environments of their own, and one way to report."""

import argparse
import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

DEFAULT_PEERS = Path(__file__).parents[1] / ".peers"
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--shared", type=Path, help="the folder of third-party data")
    parser.add_argument("--peers", type=Path, default=DEFAULT_PEERS, help="where peers go")
    return parser


def peer_python(name: str, *requirements: str, peers: Path = DEFAULT_PEERS) -> Path:
    """Install a peer in its own environment, once, and return that environment's Python."""
    folder = peers / name
    python, marker = folder / "bin/python", folder / "requirements.txt"
    if not marker.exists() or marker.read_text() != "\n".join(requirements):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        uv = shutil.which("uv")
        fast = [uv, "pip", "install", "--compile-bytecode", "-p", python] if uv else None
        installer = fast or [python, "-m", "pip", "install"]
        subprocess.run([*installer, "-q", *requirements], check=True)
        marker.write_text("\n".join(requirements))
    return python


def private_home() -> dict[str, str]:
    """An environment with an empty home folder, no keys and no telemetry."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "REMIT_")) and not name.endswith("_API_KEY")
    }
    home = tempfile.mkdtemp(prefix="remit-benchmark-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return kept | NO_TELEMETRY | {"HOME": home}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def report(
    figure: str,
    remit: float,
    peer: float | None = None,
    target: float | None = None,
    *,
    higher_is_better: bool = False,
) -> None:
    """Print one figure. With a peer the target is a ratio; without, a bound on the figure."""
    line = f"{figure:<64} remit {remit:>10,.2f}"
    if peer is None:
        met = target is None or (remit >= target if higher_is_better else remit <= target)
    else:
        ratio = remit / peer if higher_is_better else peer / remit
        line += f"  peer {peer:>10,.2f}  {ratio:5.1f}x"
        met = target is None or ratio >= target
    if target is not None:
        line += f"  target {target:g}{'' if peer is None else 'x'}: {'met' if met else 'MISSED'}"
    print(line, flush=True)
