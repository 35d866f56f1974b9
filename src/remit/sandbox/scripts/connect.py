"""Try to connect to each loopback port that the arguments name. The caller judges the effects."""

import _socket
import sys

if __name__ == "__main__":
    for port in sys.argv[1:]:
        _socket.socket().connect_ex(("127.0.0.1", int(port)))
