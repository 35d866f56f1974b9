"""Run the benchmarks, each in its own process. Peers are installed on first use."""

import compileall
import subprocess
import sys
from pathlib import Path

from benchmarks.common import arguments

QUICK = [
    "tokens",
    "runtime",
    "sandbox",
    "subagents",
    "gateway",
    "launch",
    "search",
    "host",
    "profiles",
    "store",
    "audit",
    "files",
    "checkpoints",
    "data",
    "web",
    "interfaces",
]
# It downloads a model and takes about half an hour, so it runs only when named.
SLOW = ["local_model"]

parser = arguments(__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(QUICK + SLOW))
given = parser.parse_args()
if unknown := set(given.names) - {*QUICK, *SLOW}:
    parser.error(f"there is no benchmark {unknown.pop()}")
options = ["--peers", given.peers.absolute()]
options += ["--shared", given.shared.absolute()] if given.shared else []
# The peers are compiled when they are installed, and an editable install is not.
compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
failed = []
for name in given.names or QUICK:
    print(f"\n== {name}", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    if subprocess.run(command, cwd=Path(__file__).parents[1]).returncode:
        failed.append(name)
sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
