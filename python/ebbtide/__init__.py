"""Simulate I/O scheduling on HPC clusters, write policies, and read a site's logs.

>>> import ebbtide
>>> mine = ebbtide.Policy(order=lambda phase: phase.requested_at_s, interrupts=False)
>>> result = ebbtide.simulate("mixed", policy=mine, horizon="24h")
"""

from . import _native
from ._commands import Error, InputWarning
from .application import drain, drained, phase
from .policy import Phase, Policy
from .results import Chart, Record, Result, Rows
from .scenario import Scenario
from .studies import advise, forecast, history, import_logs, plan, savings, simulate
from .sweeps import Part, compare, compare_shard, merge

__version__ = _native.VERSION
POLICIES = tuple(_native.POLICIES)
PRESETS = tuple(_native.PRESETS)

__all__ = [
    "POLICIES", "PRESETS", "Chart", "Error", "InputWarning", "Part", "Phase", "Policy", "Record",
    "Result", "Rows", "Scenario", "advise", "compare", "compare_shard", "drain", "drained",
    "forecast", "history", "import_logs", "merge", "phase", "plan", "savings", "simulate",
]
