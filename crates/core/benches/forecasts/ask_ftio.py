"""Reads series of one sample a second, a line each, and prints FTIO's periods.

The arguments are FTIO's own. A period of 0 means that it found none or failed.
"""

import contextlib
import sys

import numpy
from ftio.cli.ftio_core import core
from ftio.parse.args import parse_args


def period(rates: list[float]) -> float:
    data = {
        "time": numpy.arange(len(rates), dtype=float),
        "bandwidth": numpy.array(rates),
        "total_bytes": int(sum(rates)),
        "ranks": 1,
    }
    with contextlib.redirect_stdout(sys.stderr):
        options = parse_args(["-e", "no", "-f", "1", *sys.argv[1:]], "ftio")
        try:
            frequency = core(data, options)[0].get_dominant_freq()
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return 0.0
    return float(1 / frequency) if frequency > 0 else 0.0


for line in sys.stdin.readlines():
    print(period([float(word) for word in line.split()]))
