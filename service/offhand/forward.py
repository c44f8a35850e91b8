"""One forward pass over several requests, layer by layer, in steps of bounded size.

The dense layers see all tokens at once. Attention runs only where the layout allows it. The shape of each
attention tile depends on its own question alone, so that an answer is bit for bit the same whatever shares
the pass: int8 rounding would turn a last-bit difference into a visible one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offhand.cpus import usable_cpus
from offhand.crew import Crew
from offhand.layout import WINDOW_FOCUS, Block, Example, Ints
from offhand.session import open_session
from offhand.stages import ATTEND_BLOCKS, ATTEND_READ, EMBEDDINGS_FILE, FIRST_DENSE, GRAPH_FILE, read_shape
from offhand.steps import Steps

DENSE_ROWS = 192  # in one call
READ_ROWS = 384
BLOCK_PAIRS = 2**15  # of a query and a key, in one step
BLOCK_WIDTH_STEP = 16  # blocks are padded to a multiple of this, so that many share a step

Floats = NDArray[np.float32]
Feed = dict[str, NDArray[Any]]


@dataclass(slots=True)
class Work:
    """An example, and for each of its windows the keys and values [layers, tokens, 2 * width] to reuse or to fill."""

    example: Example
    reuse: dict[int, Floats] = field(default_factory=dict)
    fill: dict[int, Floats] = field(default_factory=dict)


class Attended(NamedTuple):
    context: Floats  # [rows, heads, head width]
    log_mass: Floats  # [rows, heads, 1], the log of the softmax's denominator

    def at(self, index: Any) -> "Attended":
        return Attended(self.context[index], self.log_mass[index])

    def absorb(self, other: "Attended") -> None:
        """Become the attention over both sets of keys. Overwrites `other`."""
        context, log_mass = other
        np.logaddexp(self.log_mass, log_mass, out=self.log_mass)
        context -= self.context
        context *= np.exp(log_mass - self.log_mass)
        np.add(self.context, context, out=self.context)


class Tile(NamedTuple):
    """The inputs of one attention step that are the same in every layer."""

    feed: Feed
    table_rows: tuple[int, int]


class Network:
    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self.shape = read_shape(folder)
        self._buckets = np.array(self.shape.buckets, np.int32)
        # Read whole: mapped, it would make the process seem to grow as new words come.
        self.embeddings = np.load(folder / EMBEDDINGS_FILE)
        self.crew = Crew(threads or usable_cpus())
        self._session = open_session(folder / GRAPH_FILE, self.crew.operator_threads)

    def cost(self, work: Work) -> float:
        """Predicted work, in multiply-adds of a dense layer. A pair of tokens costs as much as 8 * width of them."""
        windows, questions = work.example.windows, work.example.questions
        fresh = [len(window) for index, window in enumerate(windows) if index not in work.reuse]
        asked = sum(len(question.tokens) for question in questions)
        pairs = sum(size * size for size in fresh) + asked * sum(map(len, windows))
        for question in questions:
            pairs += sum(len(block.rows) ** 2 for block in question.blocks)
            pairs += sum((rows.stop - rows.start) * (keys.stop - keys.start) for rows, keys in question.reads)
        width = self.shape.width
        return self.shape.layer_count * width * (12.0 * width * (sum(fresh) + asked) + 8.0 * pairs)

    def forward(self, works: Sequence[Work]) -> Steps[list[list[Floats]]]:
        """Yields between steps. Returns each question's logits, by request."""
        return _Pass(self, works).run()

    def run_stage(self, stage: int, feed: Feed) -> list[Floats]:
        outputs: list[Floats] = self._session.run(None, {"stage": np.array(stage), **feed})
        return outputs

    def attend(
        self, layer: int, heads: slice, stage: int, tile: Tile, queries: Floats, keys_values: Floats
    ) -> Attended:
        first, last = tile.table_rows
        feed = {
            "queries": queries,
            "keys_values": keys_values,
            "heads": np.arange(heads.start, heads.stop, dtype=np.int32)[:, None],
            "table_start": np.array([layer, heads.start, first]),
            "table_end": np.array([layer + 1, heads.stop, last]),
        }
        context, log_mass, _ = self.run_stage(stage, feed | tile.feed)
        return Attended(context.reshape(-1, *context.shape[2:]), log_mass.reshape(-1, *log_mass.shape[2:]))

    def tile(self, query_rows: Ints, query_positions: Ints, key_rows: Ints, key_positions: Ints) -> Tile:
        """All four are [tiles, tokens]. Only the position tables' rows that these distances need are multiplied."""
        nearest = int(query_positions.min() - key_positions.max())
        distances = np.arange(nearest, query_positions.max() - key_positions.min() + 1)
        buckets = self._buckets.take(distances + len(self._buckets) // 2, mode="clip")
        feed = {
            "query_rows": query_rows[:, None],
            "key_rows": key_rows[:, None],
            "query_positions": query_positions[:, None, :, None] - np.int32(nearest),
            "key_positions": key_positions[:, None, None],
            "buckets": buckets - buckets[0],
        }
        return Tile(feed, (int(buckets[0]), int(buckets[-1]) + 1))


class _BlockBatch(NamedTuple):
    tile: Tile
    sources: NDArray[np.intp]  # the rows of the stage's output that are neither padding nor repeats
    targets: Ints
    has_heads: bool  # the last layer needs no other


class _StateRead(NamedTuple):
    """Some rows of a request's questions, against each window of its state."""

    rows: slice
    windows: list[tuple[Tile, slice | Floats]]  # a window's keys and values are rows of this pass, or reused


class _Pass:
    def __init__(self, network: Network, works: Sequence[Work]) -> None:
        self._network = network
        self._tokens: list[Sequence[int] | Ints] = []
        self._positions: list[Ints] = []
        self._size = 0
        self._blocks: list[Block] = []
        self._reads: list[tuple[slice, slice, Tile]] = []
        self._state_reads: list[_StateRead] = []
        self._fills: list[tuple[Floats, slice]] = []
        self._heads = [self._add(work) for work in works]

    def run(self) -> Steps[list[list[Floats]]]:
        shape, crew = self._network.shape, self._network.crew
        tokens = np.concatenate(self._tokens, dtype=np.int32)
        batches = list(self._batch_blocks(np.concatenate(self._positions)))
        hidden, queries, context = np.empty((3, self._size, shape.width), np.float32)
        keys_values = np.empty((self._size, 2 * shape.width), np.float32)
        attended = Attended(
            context.reshape(self._size, shape.head_count, -1), np.empty((self._size, shape.head_count, 1), np.float32)
        )

        def dense(layer: int, share: slice) -> Steps[None]:
            for rows in _even_slices(share.start, share.stop, DENSE_ROWS):
                feed: Feed = (
                    {"hidden": hidden[rows], "context": context[rows]}
                    if layer
                    else {"embedded": self._network.embeddings[tokens[rows]]}
                )
                hidden[rows], queries[rows], keys_values[rows] = self._network.run_stage(FIRST_DENSE + layer, feed)
                yield

        def attention(layer: int, share: slice) -> Steps[None]:
            attend = partial(self._network.attend, layer, share)
            own = attended.at(np.s_[:, share])
            for tile, sources, targets, has_heads in batches:
                if has_heads or layer < shape.layer_count - 1:
                    blocks = attend(ATTEND_BLOCKS, tile, queries, keys_values)
                    own.context[targets], own.log_mass[targets] = blocks.at(sources)
                    yield
            for rows, keys, tile in self._reads:
                own.at(rows).absorb(attend(ATTEND_READ, tile, queries[rows], keys_values[keys]))
                yield
            for rows, windows in self._state_reads:
                reads = (
                    attend(ATTEND_READ, tile, queries[rows], keys_values[at] if isinstance(at, slice) else at[layer])
                    for tile, at in windows
                )
                own.at(rows).absorb((yield from _focused(reads)))

        row_shares = _slices(0, self._size, min(crew.size, self._size))
        for layer in range(shape.layer_count):
            yield from crew.run([dense(layer, rows) for rows in row_shares])
            for kept, rows in self._fills:
                kept[layer] = keys_values[rows]
            yield from crew.run([attention(layer, share) for share in _slices(0, shape.head_count, crew.size)])

        heads = np.concatenate([question for request in self._heads for question in request])
        logits = np.empty(self._size, np.float32)
        for part in _even_slices(0, len(heads), DENSE_ROWS):
            feed = {"hidden": hidden[heads[part]], "context": context[heads[part]]}
            logits[heads[part]] = self._network.run_stage(FIRST_DENSE + shape.layer_count, feed)[0][:, 0]
            yield
        return [[logits[question] for question in request] for request in self._heads]

    def _append(self, tokens: Sequence[int] | Ints, positions: Ints) -> int:
        self._tokens.append(tokens)
        self._positions.append(positions)
        self._size += len(tokens)
        return self._size - len(tokens)

    def _add(self, work: Work) -> list[Ints]:
        example = work.example
        sources: list[slice | Floats] = []
        for index, window in enumerate(example.windows):
            if index in work.reuse:
                sources.append(work.reuse[index])
                continue
            rows = np.arange(len(window), dtype=np.int32)
            start = self._append(window, rows)
            self._blocks.append(Block(rows + start, np.zeros_like(rows)))
            sources.append(slice(start + 1, self._size))
            if index in work.fill:
                self._fills.append((work.fill[index], slice(start + 1, self._size)))
        first, positions, heads = self._size, example.question_positions(), []
        for question in example.questions:
            own_positions = positions[self._size - first :][: len(question.tokens)]
            start = self._append(question.tokens, own_positions)
            heads.append(question.heads + start)
            self._blocks += [Block(block.rows + start, block.groups) for block in question.blocks]
            for queries, keys in question.reads:
                for part in _even_slices(queries.start, queries.stop, READ_ROWS):
                    tile = self._read_tile(own_positions[part], own_positions[keys])
                    self._reads.append((_shift(part, start), _shift(keys, start), tile))
        window_positions = example.window_positions()
        for part in _even_slices(0, len(positions), READ_ROWS):
            # Distant windows all stand in the same place, so they share a tile for each length.
            distinct = {(window[0], len(window)): window for window in window_positions}
            tiles = {place: self._read_tile(positions[part], window) for place, window in distinct.items()}
            windows = [
                (tiles[window[0], len(window)], source)
                for window, source in zip(window_positions, sources, strict=True)
            ]
            self._state_reads.append(_StateRead(_shift(part, first), windows))
        return heads

    def _read_tile(self, query_positions: Ints, key_positions: Ints) -> Tile:
        query_rows, key_rows = (np.arange(len(part), dtype=np.int32)[None] for part in (query_positions, key_positions))
        return self._network.tile(query_rows, query_positions[None], key_rows, key_positions[None])

    def _batch_blocks(self, positions: Ints) -> Iterator[_BlockBatch]:
        by_width = defaultdict(list)
        for block in self._blocks:
            by_width[-(-len(block.rows) // BLOCK_WIDTH_STEP) * BLOCK_WIDTH_STEP].append(block)
        # A stem stands in each block of its question. Its first block gives its result.
        owner = np.empty(self._size, np.intp)
        for block in reversed(self._blocks):
            owner[block.rows] = block.rows[-1]
        for width, blocks in by_width.items():
            for part in _even_slices(0, len(blocks), max(1, BLOCK_PAIRS // width**2)):
                rows = np.empty((part.stop - part.start, width), np.int32)
                groups = np.full_like(rows, -1)
                for index, block in enumerate(blocks[part]):
                    rows[index] = block.rows[-1]
                    rows[index, : len(block.rows)], groups[index, : len(block.rows)] = block
                tile = self._network.tile(rows, positions[rows], rows, positions[rows])
                tile.feed.update(query_groups=groups[:, None, :, None], key_groups=groups[:, None, None])
                sources = np.flatnonzero((groups >= 0) & (owner[rows] == rows[:, -1:]))
                yield _BlockBatch(tile, sources, rows.ravel()[sources], bool((groups > 0).any()))


def _focused(reads: Iterator[Attended]) -> Steps[Attended]:
    """The attention over all windows of a state, whose shares follow WINDOW_FOCUS."""
    windows = (Attended(context, log_mass * np.float32(WINDOW_FOCUS)) for context, log_mass in reads)
    state = next(windows)
    for window in windows:
        state.absorb(window)
        yield
    yield
    return Attended(state.context, state.log_mass / np.float32(WINDOW_FOCUS))


def _even_slices(start: int, stop: int, most: int) -> list[slice]:
    return _slices(start, stop, -(-(stop - start) // most))


def _slices(start: int, stop: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(start + (stop - start) * part // count for part in range(count + 1))]


def _shift(rows: slice, offset: int) -> slice:
    return slice(rows.start + offset, rows.stop + offset)
