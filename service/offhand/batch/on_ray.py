"""A batch job's requests, answered by a pool of Ray Data actors. Needs the extra `ray`."""

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
if "RAY_ADDRESS" not in os.environ:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this keeps a local cluster on loopback

import msgspec
import ray
import ray.data

from offhand.chunking import CHUNK_ROWS, answer_in_chunks, chunks
from offhand.commands import open_answerer
from offhand.errors import OffhandError
from offhand.store import find_model, shipped_models
from offhand.wire import Request, Response

SLAB_ROWS = 20_000  # handed to the cluster at a time, which bounds the driver's memory


class _Worker:
    def __init__(self, flags: Namespace) -> None:
        self._answerer = open_answerer(flags)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        requests = (msgspec.json.decode(text, type=Request | None) for text in batch["item"])
        results = answer_in_chunks(self._answerer.answer_each, requests)
        return {"item": [_to_text(str(result) if isinstance(result, OffhandError) else result) for result in results]}


def answer_on_ray(requests: Iterable[Request | None], flags: Namespace) -> Iterator[Response | OffhandError | None]:
    _connect()
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    # One thread for each actor wastes least.
    threads = flags.threads or 1
    model = flags.model
    if model and not flags.url and (folder := find_model(model)) not in shipped_models().values():
        model = str(folder)
    worker_flags = Namespace(url=flags.url, model=model, threads=threads)
    for slab in chunks(requests, SLAB_ROWS):
        block_count = -(-len(slab) // CHUNK_ROWS)
        most_actors = max(1, min(block_count, int(ray.cluster_resources()["CPU"]) // threads))
        answered = ray.data.from_items(list(map(_to_text, slab)), override_num_blocks=block_count).map_batches(
            _Worker,
            fn_constructor_args=[worker_flags],
            batch_size=CHUNK_ROWS,
            num_cpus=threads,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most_actors),
        )
        for row in answered.iter_rows():
            result = msgspec.json.decode(row["item"], type=Response | str | None)
            yield OffhandError(result) if isinstance(result, str) else result


def _connect() -> None:
    if "RAY_ADDRESS" in os.environ:
        ray.init(logging_level="WARNING")
        return
    # A starting cluster queries the cloud metadata addresses even with usage statistics off. A proxy without a
    # host makes those requests fail before they are sent. The actors get the user's own setting.
    own = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in ("http_proxy", "no_proxy")}
    os.environ.update(http_proxy="http://", no_proxy="localhost")
    try:
        ray.init("local", include_dashboard=False, logging_level="WARNING", runtime_env={"env_vars": own})
    finally:
        os.environ.update(own)


def _to_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
