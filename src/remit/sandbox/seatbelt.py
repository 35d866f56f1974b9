"""The Seatbelt back end for macOS. It has not yet run on a Mac; the self-test guards it."""

from collections.abc import Callable

from remit.policy.grant import Grant
from remit.sandbox.backend import Launch, Request, limited, supervised
from remit.sandbox.layout import Layout

PROGRAM = "/usr/bin/sandbox-exec"
# `com.apple.bsd.dirhelper` is left out: with it, `mktemp` takes the user's own temporary folder,
# which commands cannot write, in place of `$TMPDIR`.
# Of the rules that match an operation, the last one decides.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem pseudo-tty file-read-metadata)
(allow ipc-posix-shm (ipc-posix-name-prefix "/psm_"))
(allow ipc-posix-shm-read* (ipc-posix-name "apple.shm.notification_center"))
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+") (extension "com.apple.sandbox.pty")))
(allow file-read* (literal "/") (subpath "/dev/fd") (literal "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))"""
_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.networkd"
  "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"))"""
# Programs that use the system's TLS, as those in Go do, have these check a certificate.
_CERTIFICATES = """(allow mach-lookup (global-name "com.apple.trustd" "com.apple.trustd.agent"
  "com.apple.SecurityServer" "com.apple.ocspd"))"""


class Seatbelt:
    name = "seatbelt"
    supervised = True
    protects = True
    covers = "nowhere"
    brokers = False

    def cannot_hold(self, grant: Grant, layout: Callable[[], Layout]) -> str:
        return ""

    def launch(self, request: Request) -> Launch:
        text, paths = policy(request)
        parameters = [f"-DP{index}={path}" for index, path in enumerate(paths)]
        argv = [PROGRAM, "-p", text, *parameters, "--", *limited(request, 0)]
        return Launch(argv=supervised(argv), unix_sockets=True)


def policy(request: Request) -> tuple[str, list[str]]:
    """Return the policy and its parameters. Paths go in as parameters, so they stay text."""
    grant, layout = request.grant, request.layout
    lines = [_BASE]
    parameters: list[str] = []

    def rule(template: str, paths: list[str]) -> None:
        for path in paths:
            lines.append(template.format(f'(param "P{len(parameters)}")'))
            parameters.append(path)

    rule("(allow file-read* file-map-executable (subpath {}))", [*layout.visible, request.scratch])
    rule("(allow file-write* (subpath {}))", [*layout.writable, request.scratch])
    rule("(allow network-bind network-outbound (subpath {}))", [request.scratch])
    lines.append("(allow system-socket (socket-domain AF_UNIX))")
    rule("(deny file-write* (subpath {}))", layout.protected)
    rule("(deny file-read* file-write* (subpath {}))", layout.hidden)
    rule("(deny file-write-unlink (literal {}))", layout.holders())
    lines += [f'(allow network-outbound (remote tcp "localhost:{port}"))' for port in request.ports]
    if not grant.no_network:
        lines.append(_CERTIFICATES)
    if not (grant.no_network or grant.hosts or request.cover.exposed):
        lines.append(_NETWORK)
    return "\n".join(lines), parameters
