"""Prints the seconds that PyDarshan takes over the records Ebbtide reads.

Its own start is not counted.
"""

import sys
import time

import darshan


def read(path: str) -> None:
    with darshan.DarshanReport(path, read_all=False) as report:
        for module in ("POSIX", "MPI-IO", "STDIO"):
            if module in report.modules:
                report.mod_read_all_records(module)
        if "DXT_POSIX" in report.modules:
            report.mod_read_all_dxt_records("DXT_POSIX")
        if "HEATMAP" in report.modules:
            report.read_all_heatmap_records()


began = time.perf_counter()
for name in sys.argv[1:]:
    read(name)
print(time.perf_counter() - began)
