"""The in-process engine. The server, the command line and batch jobs all answer through it."""

import math
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

from offhand.answers import answer, calibrated
from offhand.errors import Forbidden, OffhandError
from offhand.hooks import Hooks
from offhand.lanes import Job, Lanes
from offhand.model import Logits, Model, Prepared
from offhand.question_files import make_request
from offhand.registry import Registry
from offhand.scheduler import Scheduler
from offhand.settings import MEGABYTE, EngineSettings
from offhand.state_cache import StateCache
from offhand.steps import Steps
from offhand.wire import Content, Questions, Request, Response, Usage

PASS_TOKENS = 1024  # requests share a pass up to this; more is no faster
_DEFAULTS = EngineSettings()


class Item(NamedTuple):
    request: Request
    model: Model
    prepared: Prepared

    @property
    def predicted_s(self) -> float:
        return self.model.predict_seconds(self.prepared)


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str = ""  # caches are kept apart by it
    models: frozenset[str] | None = None  # the names it may use; None allows all

    def may_use(self, model_id: str, names: Mapping[str, str]) -> bool:
        return self.models is None or model_id in {names.get(name, name) for name in self.models}

    def check(self, model_id: str, names: Mapping[str, str]) -> None:
        if not self.may_use(model_id, names):
            raise Forbidden(f"this key may not use {model_id}")


ANYONE = Caller()


class Engine:
    """Thread-safe. Calls from several threads share forward passes, and wait their turn rather than fail."""

    def __init__(
        self,
        models: str | Path | Sequence[str | Path] = _DEFAULTS.model,
        *,
        threads: int | None = None,
        hooks: Iterable[object] = (),
        aliases: Mapping[str, str] | None = None,
        cache_mb: float = _DEFAULTS.cache_mb,
        model_memory_mb: float | None = None,
        latency_target_ms: float = _DEFAULTS.latency_target_ms,
        max_request_seconds: float = _DEFAULTS.max_request_seconds,
    ) -> None:
        self.hooks = Hooks(hooks)
        self.cache = StateCache(int(cache_mb * MEGABYTE))
        names = [models] if isinstance(models, str | Path) else models
        max_bytes = (model_memory_mb or math.inf) * MEGABYTE
        self.registry = Registry(names, aliases or {}, threads, self.cache, max_bytes, self.hooks)
        self.pass_observers: list[Callable[[int], None]] = []  # told how many requests share each pass
        observers = self.pass_observers
        self.lanes = Lanes(latency_target_ms / 1000, max_request_seconds)
        self.scheduler = Scheduler(self.lanes, lambda items: _run_items(items, observers))
        self._finalise = weakref.finalize(self, self.scheduler.close)

    def predict(
        self, state: Content, questions: Questions | None = None, *, preset: str | None = None, model: str | None = None
    ) -> Response:
        return self.predict_batch([state], questions, preset=preset, model=model)[0]

    def predict_batch(
        self,
        states: Iterable[Content],
        questions: Questions | None = None,
        *,
        preset: str | None = None,
        model: str | None = None,
    ) -> list[Response]:
        """The same questions about each state, answered in order."""
        try:
            return self._answer([self.prepare(make_request(state, questions, preset, model)) for state in states])
        except Exception as error:
            self.hooks.fire("on_error", error)
            raise

    def answer_each(self, requests: Iterable[Request]) -> list[Response | OffhandError]:
        """Like `predict_batch`, but a request that is refused leaves its error in place and the rest go on."""
        outcomes: list[Item | OffhandError] = []
        for request in requests:
            try:
                outcomes.append(self.prepare(request))
            except OffhandError as error:
                self.hooks.fire("on_error", error)
                outcomes.append(error)
        responses = iter(self._answer([outcome for outcome in outcomes if isinstance(outcome, Item)]))
        return [next(responses) if isinstance(outcome, Item) else outcome for outcome in outcomes]

    def close(self) -> None:
        self._finalise()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The three phases of a prediction, for callers that wait in their own way.

    def prepare(self, request: Request, caller: Caller = ANYONE) -> Item:
        self.hooks.fire("on_predict_start", request)
        model_id = self.registry.resolve(request)
        caller.check(model_id, self.registry.names)
        self.hooks.fire("on_route", request, model_id)
        model = self.registry.get(model_id)
        return Item(request, model, model.prepare(request, caller.tenant))

    def submit(self, items: list[Item], *, may_refuse: bool = False, deadline: float = math.inf) -> Job:
        job = Job(items, sum(item.predicted_s for item in items), time.monotonic(), deadline)
        self.scheduler.submit(job, may_refuse=may_refuse)
        return job

    def respond(self, item: Item, logits: Logits) -> Response:
        manifest = item.model.manifest
        answers = {
            key: answer(question, calibrated(question, branches, manifest))
            for (key, question), branches in zip(item.request.questions.items(), logits, strict=True)
        }
        response = Response(manifest.id, answers, Usage(item.prepared.token_count))
        self.hooks.fire("on_predict_end", item.request, response)
        return response

    def logits(self, items: list[Item]) -> list[Logits]:
        future = self.submit(items).future
        try:
            results: list[Logits] = future.result()
        finally:
            future.cancel()  # after Ctrl-C, nobody waits for the rest
        return results

    def _answer(self, items: list[Item]) -> list[Response]:
        return list(map(self.respond, items, self.logits(items)))


def _run_items(items: Sequence[Item], observers: list[Callable[[int], None]]) -> Steps[list[Logits]]:
    results: list[Logits] = []
    for model, group in groupby(items, key=lambda item: item.model):
        waiting = [item.prepared for item in group][::-1]
        while waiting:
            batch = [waiting.pop()]
            while waiting and sum(prepared.token_count for prepared in (*batch, waiting[-1])) <= PASS_TOKENS:
                batch.append(waiting.pop())
            for observe in observers:
                observe(len(batch))
            results += yield from model.run(batch)
    return results
