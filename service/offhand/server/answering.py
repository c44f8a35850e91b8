"""From requests to responses without blocking the event loop: by the engine, the upstream or the cascade."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from offhand.answers import distribution
from offhand.engine import Caller, Engine, Item
from offhand.errors import OffhandError
from offhand.server.observe import Trace
from offhand.server.upstream import Upstream
from offhand.wire import Request, Response, Usage

T = TypeVar("T")

UPSTREAM, CASCADE = "offhand-upstream", "offhand-cascade"


@dataclass(frozen=True, slots=True)
class Call:
    """One HTTP request's terms."""

    caller: Caller
    deadline: float
    trace: Trace
    small: bool  # so small that handing its work to a thread would take longer than doing it
    batch: bool


@dataclass(frozen=True, slots=True)
class Answered:
    response: Response
    sources: dict[str, list[int]]  # for each model that answered, the places of its questions; empty if one did all


class Answering:
    def __init__(self, engine: Engine, upstream: Upstream | None, cascade_threshold: float) -> None:
        self.engine, self.upstream, self._threshold = engine, upstream, cascade_threshold

    async def answer(self, requests: list[Request], call: Call) -> list[Answered]:
        handed = {
            index: request.model
            for index, request in enumerate(requests)
            if self.upstream and request.model in (UPSTREAM, CASCADE)
        }
        for name in filter(None, handed.values()):
            call.caller.check(name, {})
        local = {index: request for index, request in enumerate(requests) if handed.get(index) != UPSTREAM}
        responses = await self._answer_locally(local, set(handed), call) if local else {}
        # In turn, so that one batch cannot flood the upstream.
        answered = [
            await self._hand_on(request, responses.get(index), call)
            if index in handed
            else Answered(responses[index], {})
            for index, request in enumerate(requests)
        ]
        call.trace.model = answered[0].response.model
        call.trace.tokens = sum(each.response.usage.input_tokens for each in answered)
        return answered

    async def _answer_locally(
        self, requests: dict[int, Request], cascaded: set[int], call: Call
    ) -> dict[int, Response]:
        engine, started = self.engine, time.monotonic()

        def prepare() -> list[Item]:
            items: list[Item] = []
            predicted_s = 0.0
            for index, request in requests.items():
                try:
                    if index in cascaded:
                        items.append(
                            engine.prepare(msgspec.structs.replace(request, model=None), Caller(call.caller.tenant))
                        )
                    else:
                        items.append(engine.prepare(request, call.caller))
                except OffhandError as error:
                    raise error.within("requests", index) if call.batch else error from None
                predicted_s += items[-1].predicted_s
                engine.lanes.check_ceiling(predicted_s)  # before tokenising the rest of a huge batch
            return items

        # Hooks and loading a model may block.
        quick = call.small and not engine.hooks and engine.registry.all_loaded
        items = await run(prepare, quick)
        job = engine.submit(items, may_refuse=True, deadline=call.deadline)
        logits = await asyncio.wrap_future(job.future)
        call.trace.seconds |= {
            "tokenise": job.arrived - started,
            "queue": job.started - job.arrived,
            "inference": job.ended - job.started,
        }
        call.trace.cached_tokens = sum(item.prepared.cached_tokens for item in items)
        return await run(lambda: dict(zip(requests, map(engine.respond, items, logits), strict=True)), quick)

    async def _hand_on(self, request: Request, local: Response | None, call: Call) -> Answered:
        assert self.upstream
        answers = local.answers if local else {}
        sure = {key for key, answer in answers.items() if max(distribution(answer).values()) >= self._threshold}
        unsure = {key: question for key, question in request.questions.items() if key not in sure}
        started = time.monotonic()
        remote = await self.upstream.ask(request.state, unsure, call.deadline) if unsure else None
        call.trace.seconds["upstream"] = call.trace.seconds.get("upstream", 0) + time.monotonic() - started
        answers = answers | (remote.answers if remote else {})
        sources: dict[str, list[int]] = {}
        for place, key in enumerate(request.questions):
            sources.setdefault(local.model if local and key in sure else UPSTREAM, []).append(place)
        tokens = sum(part.usage.input_tokens for part in (local, remote) if part)
        ordered = {key: answers[key] for key in request.questions}
        return Answered(Response(CASCADE if local else UPSTREAM, ordered, Usage(tokens)), sources)


async def run(work: Callable[[], T], quick: bool) -> T:
    return work() if quick else await asyncio.to_thread(work)
