"""Carry connections from a port on loopback to the same port in another network namespace.

    python3 relay.py PID PORT

Each direction goes at its own pace. socat waits on a full one, and so deadlocks with `cat`.
"""

import asyncio
import ctypes
import os
import socket
import sys
from contextlib import closing, suppress


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


async def main() -> None:
    listener = socket.socket(proto=socket.IPPROTO_TCP)  # A socket stays in its first namespace.
    listener.bind(("127.0.0.1", int(sys.argv[2])))
    if ctypes.CDLL(None).setns(os.open(f"/proc/{sys.argv[1]}/ns/net", os.O_RDONLY), 0):
        sys.exit("The namespace cannot be entered.")
    server = await asyncio.start_server(relay, sock=listener, backlog=1024)
    await server.serve_forever()


asyncio.run(main())
