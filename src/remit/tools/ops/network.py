"""Tools for the network. Every look-up and connection passes the session's egress check."""

import asyncio
import os
import socket
import time
from contextlib import suppress

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import ToolResult, tool
from remit.tools.ops.report import record, table

CONNECT_SECONDS = 5
_MAX_TRIED = 4


async def _addresses(context: CallContext, host: str, port: int) -> list[str]:
    if not 0 < port < 65536:
        raise ToolError("The port must be from 1 to 65535.")
    return await context.session.egress.resolve(host, port, call_id=context.call_id)


# No time limit, since the egress check may wait for the user. Each connection has its own.
@tool(effects={"network"}, timeout=None)
async def network_check(context: CallContext, host: str, port: int = 443) -> ToolResult:
    """Test whether a host accepts TCP connections on a port."""
    failures = []
    for address in (await _addresses(context, host, port))[:_MAX_TRIED]:
        started = time.perf_counter()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(address, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else f"no answer in {CONNECT_SECONDS} s"
            failures.append(f"{address}: {cause}")
            continue
        milliseconds = round((time.perf_counter() - started) * 1000, 1)
        writer.close()
        return record({"open": True, "address": address, "milliseconds": milliseconds})
    return record({"open": False, "failures": failures})


@tool(effects={"network"}, timeout=None)
async def network_dns(context: CallContext, host: str, port: int = 443) -> ToolResult:
    """Look up a host's IP addresses."""
    # The port counts only for rules such as `hosts: [db:5432]`.
    return record({"addresses": await _addresses(context, host, port)})


@tool(effects={"read"})
def network_ports(port: int | None = None) -> ToolResult:
    """List this machine's listening ports and their processes."""
    import psutil

    try:
        sockets = psutil.net_connections()
    except psutil.AccessDenied:
        raise ToolError("This system lists its ports only to root. Try process_info.") from None
    listeners = {
        (each.laddr.port, "tcp" if is_tcp else "udp", each.laddr.ip, each.pid or 0)
        for each in sockets
        for is_tcp in [each.type == socket.SOCK_STREAM]
        if each.laddr and (each.status == psutil.CONN_LISTEN if is_tcp else not each.raddr)
    }
    rows = []
    for number, protocol, address, pid in sorted(listeners):
        if not port or port == number:
            name = None
            with suppress(psutil.Error):
                name = psutil.Process(pid).name() if pid else None
            row = {"port": number, "protocol": protocol, "address": address}
            rows.append({**row, "pid": pid or None, "process": name})
    return table(rows)
