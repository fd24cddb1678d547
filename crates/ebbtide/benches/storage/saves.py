"""`saves.py MIB COUNT SECONDS` pauses and saves, by sync and rename.

With `ORIGIN` set, the first pause counts from that time since 1970. The
length of the last save is written to the file that `TOOK` names, if any.
"""

import os
import sys
import time


def main() -> None:
    size, count, pause = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    piece = os.urandom(1 << 20)
    time.sleep(max(0, float(os.environ.get("ORIGIN", 0)) - time.time()))
    for _ in range(count):
        time.sleep(pause)
        began = time.monotonic()
        with open("ckpt.tmp", "wb", buffering=0) as file:
            for _ in range(size):
                file.write(piece)
            os.fsync(file)
        os.rename("ckpt.tmp", "ckpt")
    if "TOOK" in os.environ:
        with open(os.environ["TOOK"], "w") as note:
            print(time.monotonic() - began, file=note)


main()
