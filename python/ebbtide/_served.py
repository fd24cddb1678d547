"""Answers a daemon's questions to a policy, one line of JSON at a time."""

from __future__ import annotations

import json
import os
import signal
import sys
import traceback

from .policy import Phase, maker_of


def main() -> None:
    # The daemon ends this process, which must outlast a Ctrl-C or a reload that both are sent.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # What the policy prints goes to the daemon's log.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def answer(kind: str, value: object) -> None:
        answers.write(json.dumps({kind: value}) + "\n")

    try:
        maker = maker_of(sys.argv[1])
        run = maker.make()
        answer("Ok", [maker.name, maker.traits])
        for line in sys.stdin:
            event, subject = json.loads(line)
            if event == "order":
                rank, key = run.check(run.order(Phase(*subject)))
                answer("Ok", [rank, max(-sys.float_info.max, min(key, sys.float_info.max))])
            else:
                getattr(run.policy, event)(subject if event == "left" else Phase(*subject))
                answer("Ok", None)
    except Exception as error:
        traceback.print_exc()
        answer("Err", f"{type(error).__name__}: {error}")
