"""Tokens, their positions and who sees whom. Training and serving both call this.

    window    [CLS] state text [SEP]    sees itself
    stem      instructions              sees the state and itself
     branch   [CLS] option text         sees the state, its stem and itself

Positions are counted from the start of the stem, so the state's are negative.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offhand.errors import ContextTooLarge
from offhand.render import Passage, render_question, render_state
from offhand.tokenizer import Encoder
from offhand.wire import Content, Question

LAYOUT_VERSION = 1
MAX_REQUEST_TOKENS = 65_536  # the state and all questions
MAX_QUESTION_TOKENS = 32_768  # the state and the longest question

FIRST_WINDOW_TOKENS = 256  # most states fit, so that all their fields see each other
LATER_WINDOW_TOKENS = 128  # attention is cheaper in smaller windows
PATH_TOKENS = 24  # of the path that a window repeats; the whole path was read where it opened
FARTHEST_WINDOW = 96  # earlier windows all end this far before the stem, so none is too far away to count
WINDOW_FOCUS = 2.0  # a question shares its attention among windows as their own shares to this power
SPAN_TOKENS = 256  # a longer stem or option is read in spans, which keeps its cost linear
INLINE_STEM_TOKENS = 64
BLOCK_TOKENS = 64

Ints = NDArray[np.int32]
Tokens = tuple[int, ...]


class Block(NamedTuple):
    """Tokens that attend to each other. A token sees those of group 0 and of its own group."""

    rows: Ints
    groups: Ints


class Read(NamedTuple):
    """Every token of `queries` also sees every token of `keys`."""

    queries: slice
    keys: slice


@dataclass(frozen=True, slots=True)
class QuestionLayout:
    """A question on its own, with rows counted from 0. Every row also sees the state."""

    tokens: Ints
    positions: Ints
    heads: Ints  # the row of each option's [CLS], in the caller's order
    blocks: list[Block]
    reads: list[Read]


@dataclass(frozen=True, slots=True)
class Example:
    """One request, laid out."""

    windows: list[Tokens]
    questions: list[QuestionLayout]

    @property
    def token_count(self) -> int:
        return sum(map(len, self.windows)) + sum(len(question.tokens) for question in self.questions)

    def window_positions(self) -> list[Ints]:
        """Where the questions see each window's tokens. They do not see its [CLS], so that is left out."""
        positions, following = [], 0
        for window in reversed(self.windows):
            end = -min(following, FARTHEST_WINDOW)
            positions.append(np.arange(end - len(window) + 1, end, dtype=np.int32))
            following += len(window) - 1
        return positions[::-1]

    def question_positions(self) -> Ints:
        """Of all questions in a row. Each [CLS] stands just before the state, as in pre-training."""
        before_state = min(int(window[0]) for window in self.window_positions()) - 1
        positions = np.concatenate([question.positions for question in self.questions])
        return np.where(positions < 0, np.int32(before_state), positions)


class Layout:
    def __init__(self, tokenizer_file: Path) -> None:
        self._encode = Encoder(tokenizer_file)
        self._cls, self._sep = self._encode.frame

    def example(self, state: Content, questions: Mapping[str, Question]) -> Example:
        budget = _Budget("the questions", MAX_REQUEST_TOKENS)
        laid_out = [self._question(question, budget) for question in questions.values()]
        example = Example(list(self._windows(render_state(state))), laid_out)
        with_longest = sum(map(len, example.windows)) + max(len(question.tokens) for question in laid_out)
        for subject, count, limit in (
            ("its longest question", with_longest, MAX_QUESTION_TOKENS),
            ("all questions", example.token_count, MAX_REQUEST_TOKENS),
        ):
            if count > limit:
                raise ContextTooLarge(f"the state and {subject} come to {count} tokens; the limit is {limit}")
        return example

    def _spend(self, text: str, budget: "_Budget", extra_tokens: int = 0) -> list[int]:
        tokens = self._encode(text)
        budget.spend(len(tokens) + extra_tokens)
        return tokens

    def _windows(self, passages: Iterable[Passage]) -> Iterator[Tokens]:
        """Greedy from the start, so that appended text leaves earlier windows as they were."""
        budget = _Budget("the state", MAX_QUESTION_TOKENS)
        window: list[int] = []
        room = FIRST_WINDOW_TOKENS - 2
        for text, path in passages:
            tokens = self._spend(text, budget)
            while len(window) + len(tokens) > room:
                if len(tokens) > LATER_WINDOW_TOKENS - 2 - PATH_TOKENS:
                    cut = room - len(window)
                    window, tokens = window + tokens[:cut], tokens[cut:]
                yield (self._cls, *window, self._sep)
                room = LATER_WINDOW_TOKENS - 2
                window = self._encode(" ".join(path)[-8 * PATH_TOKENS :] + ":")[-PATH_TOKENS:] if path else []
            window += tokens
        yield (self._cls, *window, self._sep)

    def _question(self, question: Question, budget: "_Budget") -> QuestionLayout:
        text = render_question(question)
        stem = self._spend(text.stem, budget)
        options = [(self._cls, *self._spend(branch, budget, extra_tokens=1)) for branch in text.branches]
        # A fixed order makes the arithmetic, and so every rounding, the same however the caller lists them.
        branches = sorted(set(options))
        positions, rows = list(range(len(stem))), {}
        for branch in branches:
            rows[branch] = range(len(positions), len(positions) + len(branch))
            positions += [-1, *range(len(stem), len(stem) + len(branch) - 1)]
        return QuestionLayout(
            np.array([*stem, *chain.from_iterable(branches)], np.int32),
            np.array(positions, np.int32),
            np.array([rows[option].start for option in options], np.int32),
            *_attention(range(len(stem)), list(rows.values())),
        )


def _attention(stem: range, branches: list[range]) -> tuple[list[Block], list[Read]]:
    """Small blocks of a few branches each, so that many options do not cost their square."""
    blocks, reads = [], []
    if len(stem) > INLINE_STEM_TOKENS:
        for span in _spans(stem):
            blocks.append(_block(span, []))
            reads.append(Read(slice(stem.stop, branches[-1].stop), slice(span.start, span.stop)))
        stem = range(0)
    members: list[range] = []
    for branch in branches:
        for span in _spans(branch):
            filled = sum(map(len, members))
            if filled >= max(len(stem), 1) and len(stem) + filled + len(span) > BLOCK_TOKENS:
                blocks.append(_block(stem, members))
                members = []
            members.append(span)
            if span.start > branch.start:
                reads.append(Read(slice(branch.start, branch.start + 1), slice(span.start, span.stop)))
    return [*blocks, _block(stem, members)], reads


def _spans(rows: range) -> list[range]:
    return [rows[start : start + SPAN_TOKENS] for start in range(0, len(rows), SPAN_TOKENS)]


def _block(shared: range, members: list[range]) -> Block:
    groups = [shared, *members]
    return Block(
        np.fromiter(chain.from_iterable(groups), np.int32),
        np.array([number for number, group in enumerate(groups) for _ in group], np.int32),
    )


@dataclass(slots=True)
class _Budget:
    """Stops the work on an oversized request as soon as that is certain."""

    subject: str
    max_tokens: int
    tokens: int = 0

    def spend(self, count: int) -> None:
        self.tokens += count
        if self.tokens > self.max_tokens:
            raise ContextTooLarge(f"there are more than {self.max_tokens} tokens in {self.subject}")


def distance_buckets(bucket_count: int, max_distance: int) -> Ints:
    """DeBERTa's row of the position tables for each distance from -max_distance to max_distance."""
    distance = np.arange(-max_distance, max_distance + 1)
    middle = bucket_count // 2
    far = np.maximum(np.abs(distance), middle).astype(np.float32)
    squeezed = np.ceil(np.log(far / middle) / np.log(np.float32((max_distance - 1) / middle)) * (middle - 1)) + middle
    bucket = np.where(np.abs(distance) <= middle, distance, squeezed * np.sign(distance))
    rows: Ints = np.clip(bucket + bucket_count, 0, 2 * bucket_count - 1).astype(np.int32)
    return rows
