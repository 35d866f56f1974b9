"""Carry connections from a sandbox's own network to the proxy, which is all that it can reach."""

import asyncio
import socket
from contextlib import suppress

from remit.sandbox.network.proxy import MAX_CONNECTIONS


def start_relay(channel_fd: int, port: int) -> asyncio.Task[None]:
    """The sandbox sends a listener over the channel. `port` is the proxy's."""
    channel = socket.socket(fileno=channel_fd)
    task = asyncio.create_task(_serve(channel, port))
    task.add_done_callback(lambda _: channel.close())
    return task


async def _serve(channel: socket.socket, port: int) -> None:
    loop = asyncio.get_running_loop()
    sent = asyncio.Event()
    loop.add_reader(channel, sent.set)
    try:
        await sent.wait()
    finally:
        loop.remove_reader(channel)
    descriptors = socket.recv_fds(channel, 1, 1)[1]
    if not descriptors:
        return
    # Or a command could use up all of Remit's descriptors.
    room = asyncio.Semaphore(MAX_CONNECTIONS)
    with socket.socket(fileno=descriptors[0]) as listener:
        listener.set_inheritable(False)
        listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            with suppress(OSError):
                while await room.acquire():
                    client, _ = await loop.sock_accept(listener)
                    joined = connections.create_task(_join(client, port))
                    joined.add_done_callback(lambda _: room.release())


async def _join(client: socket.socket, port: int) -> None:
    with client, socket.socket() as proxy, suppress(OSError):
        proxy.setblocking(False)
        await asyncio.get_running_loop().sock_connect(proxy, ("127.0.0.1", port))
        for end in (client, proxy):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.gather(_pump(client, proxy), _pump(proxy, client))


async def _pump(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while chunk := await loop.sock_recv(source, 1 << 18):
            await loop.sock_sendall(target, chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
