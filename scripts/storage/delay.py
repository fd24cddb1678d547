#!/usr/bin/env python3
"""Joins two new TUN devices with a round trip, for kernels without netem.

Usage: delay.py NEAR FAR MILLISECONDS
"""

import collections
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_HEADER = 0x1001


def tun(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    request = struct.pack("16sH22x", name.encode(), IFF_TUN_WITHOUT_HEADER)
    fcntl.ioctl(device, TUNSETIFF, request)
    return device


def main() -> None:
    near, far = tun(sys.argv[1]), tun(sys.argv[2])
    one_way = float(sys.argv[3]) / 2000
    queue: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        wait = max(0, queue[0][0] - time.monotonic()) if queue else None
        for source in select.select([near, far], [], [], wait)[0]:
            due = time.monotonic() + one_way
            queue.append((due, near + far - source, os.read(source, 65536)))
        while queue and queue[0][0] <= time.monotonic():
            _, sink, packet = queue.popleft()
            try:
                os.write(sink, packet)
            except OSError:
                pass  # The device is not up yet.


main()
