"""offhand's own models: the state is read once, and every question and option shares the pass."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from offhand.forward import Network, Work
from offhand.layout import Layout
from offhand.manifest import Manifest
from offhand.model import Logits, Model, Prepared
from offhand.stages import TOKENIZER_FILE
from offhand.state_cache import StateCache
from offhand.steps import Steps
from offhand.wire import Request

MIN_CACHED_TOKENS = 128  # a shorter state saves too little to be worth the room


class PackedModel(Model):
    def __init__(self, manifest: Manifest, built: Path, threads: int | None, cache: StateCache) -> None:
        super().__init__(manifest)
        with ThreadPoolExecutor(1) as pool:
            layout = pool.submit(Layout, built / TOKENIZER_FILE)
            self._network = Network(built, threads)
        self._layout = layout.result()
        self._cache = cache
        self._weights_key = built.name

    def prepare(self, request: Request, tenant: str) -> Prepared:
        example = self._layout.example(request.state, request.questions)
        found = (self._cache.get((self._weights_key, tenant, window)) for window in example.windows)
        work = Work(example, {index: entry for index, entry in enumerate(found) if entry is not None})
        cached_tokens = sum(len(example.windows[index]) for index in work.reuse)
        return Prepared(work, tenant, self._network.cost(work), example.token_count, cached_tokens)

    def _forward(self, batch: Sequence[Prepared]) -> Steps[list[Logits]]:
        works = [self._with_room_to_fill(prepared.inputs) for prepared in batch]
        logits = yield from self._network.forward(works)
        for prepared, work in zip(batch, works, strict=True):
            for index, entry in work.fill.items():
                self._cache.put((self._weights_key, prepared.tenant, work.example.windows[index]), entry)
        return logits

    def _with_room_to_fill(self, work: Work) -> Work:
        shape, windows = self._network.shape, work.example.windows
        token_bytes = shape.layer_count * 2 * shape.width * np.dtype(np.float32).itemsize
        if not MIN_CACHED_TOKENS <= sum(map(len, windows)) <= self._cache.max_bytes / token_bytes:
            return work
        fill = {
            index: np.empty((shape.layer_count, len(window) - 1, 2 * shape.width), np.float32)
            for index, window in enumerate(windows)
            if index not in work.reuse
        }
        return Work(work.example, work.reuse, fill)
