"""What the engine needs of a loaded model."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from offhand.errors import SetupError
from offhand.manifest import Manifest
from offhand.steps import Steps, finish
from offhand.store import SEAL_FILE, Seal, crc32
from offhand.wire import Noul, Request

Logits = list[NDArray[np.float32]]  # for each question, one per branch

PROBE_TOLERANCE = 1.0  # in logits: above what rounding differs by between CPUs, far below what a fault does
SPEED_MEMORY_S = 5.0  # the measured speed follows about this much of the latest work
_WARM_UP = Request("The night train leaves from platform two. " * 6, {"time": Noul("Does the train leave at night?")})


@dataclass(frozen=True, slots=True)
class Prepared:
    """A request as tokens."""

    inputs: Any
    tenant: str
    cost: float  # in the model's own unit
    token_count: int
    cached_tokens: int = 0


class Model(ABC):
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._spent_s = self._spent_cost = 0.0
        self._seconds_per_cost = 0.0

    @abstractmethod
    def prepare(self, request: Request, tenant: str) -> Prepared:
        """Raises ContextTooLarge rather than cut anything."""

    @abstractmethod
    def _forward(self, batch: Sequence[Prepared]) -> Steps[list[Logits]]: ...

    def predict_seconds(self, prepared: Prepared) -> float:
        return prepared.cost * self._seconds_per_cost

    def run(self, batch: Sequence[Prepared]) -> Steps[list[Logits]]:
        """One pass, which also measures this machine's speed. Time spent paused does not count."""
        steps, seconds = self._forward(batch), 0.0
        while True:
            started = time.perf_counter()
            try:
                next(steps)
            except StopIteration as stop:
                self._record(sum(prepared.cost for prepared in batch), seconds + time.perf_counter() - started)
                results: list[Logits] = stop.value
                return results
            seconds += time.perf_counter() - started
            yield

    def logits(self, request: Request) -> Logits:
        return finish(self.run([self.prepare(request, "")]))[0]

    def check_and_warm(self, seal: Seal) -> None:
        given = np.concatenate(self.logits(seal.probe))
        if not np.allclose(given, seal.probe_logits, rtol=0, atol=PROBE_TOLERANCE):
            raise SetupError(
                f"{self.manifest.id} gives wrong answers to known questions on this CPU, so it is not served"
            )
        self._spent_s = self._spent_cost = 0.0  # the first pass was cold
        self.logits(_WARM_UP)

    def _record(self, cost: float, seconds: float) -> None:
        kept = SPEED_MEMORY_S / (SPEED_MEMORY_S + seconds)
        self._spent_s, self._spent_cost = self._spent_s * kept + seconds, self._spent_cost * kept + cost
        self._seconds_per_cost = self._spent_s / self._spent_cost


def read_seal(built: Path) -> Seal:
    """Also checks every file against it."""
    try:
        seal = msgspec.json.decode((built / SEAL_FILE).read_bytes(), type=Seal)
        damaged = [name for name, checksum in seal.crc32.items() if crc32(built / name) != checksum]
    except (OSError, msgspec.DecodeError) as error:
        damaged = [str(error)]
    if damaged:
        raise SetupError(
            f"the built model in {built} is damaged ({damaged[0]}); build it again with `offhand export --force`"
        )
    return seal
