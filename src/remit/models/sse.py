"""Split a stream of server-sent events into their data, however the bytes are cut."""

from remit.models.failures import Failure

# Above any real event. The largest, a Responses stream's last, repeats the whole reply.
LARGEST_EVENT = 64 * 2**20


class EventSplitter:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._is_ping = False
        self._held = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        self._held += len(chunk)
        if self._held > LARGEST_EVENT:
            raise Failure(f"it sent an event of over {LARGEST_EVENT // 2**20} MB")
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        lines = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [lines.pop()]
        events, data = [], self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line or line == b"\r":
                if (event := b"\n".join(data).strip()) and not self._is_ping:
                    events.append(event)
                data.clear()
                self._is_ping = False
            elif line.startswith(b"event:"):
                # Its data need not be JSON: sse-starlette's has been the time.
                self._is_ping = line[6:].strip() in (b"ping", b"keepalive", b"heartbeat")
        if events:
            self._held = 0
        return events

    def close(self) -> list[bytes]:
        """Return a last event that no blank line followed."""
        return self.feed(b"\n\n")
