"""`saves.py MIB COUNT SECONDS` pauses and saves, by sync and rename."""

import os
import sys
import time


def main() -> None:
    size, count, pause = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    piece = os.urandom(1 << 20)
    for _ in range(count):
        time.sleep(pause)
        with open("ckpt.tmp", "wb", buffering=0) as file:
            for _ in range(size):
                file.write(piece)
            os.fsync(file)
        os.rename("ckpt.tmp", "ckpt")


main()
