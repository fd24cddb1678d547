"""A Gymnasium environment, in which an agent gives each phase its place in line."""

from __future__ import annotations

import queue
import threading
import weakref
from typing import Any, Union

import gymnasium
import numpy
from numpy.typing import NDArray

from .policy import Phase, Policy
from .results import Result
from .scenario import ScenarioLike
from .studies import simulate

Vector = NDArray[numpy.float32]
# A phase to place with the phases in progress and the node-hours lost, or how the run has ended.
_News = Union[tuple[Phase, int, float], Result, BaseException]

FEATURES = ("time_alone_s", "period_s", "nodes", "processes", "dilation", "phases_in_progress")
_LARGEST = 30.0


class _Abandoned(Exception):
    pass


class _Relay(Policy):
    """Asks the thread that steps the environment."""

    def __init__(self, interrupts: bool) -> None:
        super().__init__(interrupts=interrupts, name="agent")
        self.news: queue.SimpleQueue[_News] = queue.SimpleQueue()
        self.actions: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        self.keys: dict[int, float] = {}
        self.lost = 0.0

    def __deepcopy__(self, memo: object) -> _Relay:
        return self

    def began(self, phase: Phase) -> None:
        self.news.put((phase, len(self.keys), self.lost))
        action = self.actions.get()
        if action is None:
            raise _Abandoned
        self.keys[phase.job] = action

    def order(self, phase: Phase) -> float:
        return self.keys[phase.job]

    def ended(self, phase: Phase) -> None:
        del self.keys[phase.job]
        delay = phase.now_s - phase.requested_at_s - phase.bytes_moved / phase.bytes_per_s
        self.lost += phase.nodes * max(delay, 0.0) / 3600

    def run(self, scenario: ScenarioLike, options: dict[str, Any]) -> None:
        try:
            self.news.put(simulate(scenario, self, progress=False, **options))
        except BaseException as error:
            self.news.put(error)


def _abandon(relay: _Relay, thread: threading.Thread) -> None:
    relay.actions.put(None)
    if thread is not threading.current_thread():
        thread.join(timeout=5)


class OrderingEnv(gymnasium.Env[Vector, Vector]):
    """A step is a phase that begins, and an episode is one run of the scenario.

    The observation is log(1 + x) of each of `FEATURES`. The action is the phase's key, from -1 to
    1, and the lowest goes first. The reward is minus the node-hours that have been lost since the
    last step. At the end, `info` has the run's main figures and `result` all of them.
    """

    def __init__(
        self,
        scenario: ScenarioLike = "mixed",
        *,
        horizon: str | float | None = "1h",
        interrupts: bool = True,
        render_mode: None = None,
        **options: object,
    ) -> None:
        self.observation_space = gymnasium.spaces.Box(0.0, _LARGEST, (len(FEATURES),))
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))
        self.result: Result | None = None
        self._scenario, self._interrupts = scenario, interrupts
        self._options = {"horizon": horizon, **options}
        self._relay: _Relay | None = None
        self._finalizer: weakref.finalize[..., OrderingEnv] | None = None
        self._lost = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        drawn = int(self.np_random.integers(2**31)) if seed is None else seed
        self._relay, self._lost, self.result = _Relay(self._interrupts), 0.0, None
        arguments = (self._scenario, {**self._options, "seed": drawn})
        thread = threading.Thread(target=self._relay.run, args=arguments, daemon=True)
        self._finalizer = weakref.finalize(self, _abandon, self._relay, thread)
        thread.start()
        observation, _, info = self._next(self._relay)
        if self.result is not None:
            raise ValueError("no phase begins before the horizon")
        return observation, info

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        if self._relay is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        self._relay.actions.put(float(numpy.asarray(action).item()))
        observation, reward, info = self._next(self._relay)
        is_cut = self.result is not None and any(job.end_s is None for job in self.result.jobs)
        return observation, reward, self.result is not None and not is_cut, is_cut, info

    def close(self) -> None:
        if self._finalizer is not None:
            self._finalizer()
        self._relay = None

    def _next(self, relay: _Relay) -> tuple[Vector, float, dict[str, Any]]:
        news = relay.news.get()
        if isinstance(news, BaseException):
            self.close()
            raise news
        if isinstance(news, Result):
            self.close()
            self.result, lost, values = news, news.node_hours_lost, [0.0] * len(FEATURES)
            info = {key: news[key] for key in ("system_efficiency", "node_hours_lost")}
        else:
            phase, others, lost = news
            values = [getattr(phase, name) for name in FEATURES[:-1]] + [others]
            info = {"job": phase.job, "now_s": phase.now_s}
        reward, self._lost = self._lost - lost, lost
        return numpy.log1p(values).clip(0, _LARGEST).astype(numpy.float32), reward, info


gymnasium.register("ebbtide/Ordering-v0", entry_point="ebbtide.gym:OrderingEnv")
