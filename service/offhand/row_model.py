"""Any NLI cross-encoder, served the usual way: the state is read again in a row of its own for every option."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offhand.errors import ContextTooLarge
from offhand.layout import MAX_REQUEST_TOKENS
from offhand.manifest import CrossEncoder, Manifest
from offhand.model import Logits, Model, Prepared
from offhand.render import render_question, state_text
from offhand.session import open_session
from offhand.stages import GRAPH_FILE, TOKENIZER_FILE
from offhand.steps import Steps
from offhand.tokenizer import Encoder
from offhand.wire import Request

STEP_TOKENS = 256  # rows are batched up to this; more is no faster on a CPU


class RowSession:
    """A graph from optimum, which takes padded rows of tokens."""

    def __init__(self, folder: Path, pad_token: int, threads: int | None) -> None:
        self.encode = Encoder(folder / TOKENIZER_FILE)
        self._session = open_session(folder / GRAPH_FILE, threads)
        self._names = [described.name for described in self._session.get_inputs()]
        self._pad_token = pad_token

    def run(self, rows: Sequence[Any]) -> NDArray[np.float32]:
        padded = np.zeros((3, len(rows), max(map(len, rows))), np.int64)
        padded[0] = self._pad_token
        for index, row in enumerate(rows):
            padded[:, index, : len(row)] = row.ids, row.type_ids, row.attention_mask
        feed = dict(zip(("input_ids", "token_type_ids", "attention_mask"), padded, strict=True))
        output: NDArray[np.float32] = self._session.run(None, {name: feed[name] for name in self._names})[0]
        return output


class RowModel(Model):
    def __init__(self, manifest: Manifest, settings: CrossEncoder, folder: Path, threads: int | None) -> None:
        super().__init__(manifest)
        self._settings = settings
        self._session = RowSession(folder, settings.pad_token, threads)

    def prepare(self, request: Request, tenant: str) -> Prepared:
        state = state_text(request.state)
        questions: list[list[Any]] = []
        token_count = 0
        for text in map(render_question, request.questions.values()):
            questions.append([])
            for branch in text.branches:
                row = self._session.encode.pair(state, f"{text.stem} {branch}".strip())
                token_count += len(row)
                for subject, count, limit in (
                    ("the state with one option", len(row), self._settings.max_tokens),
                    ("the state, read again for every option,", token_count, MAX_REQUEST_TOKENS),
                ):
                    if count > limit:
                        raise ContextTooLarge(
                            f"{subject} takes {count} tokens; {self.manifest.id} reads at most {limit}"
                        )
                questions[-1].append(row)
        return Prepared(questions, tenant, token_count, token_count)

    def _forward(self, batch: Sequence[Prepared]) -> Steps[list[Logits]]:
        results: list[Logits] = []
        for prepared in batch:
            results.append([])
            for rows in prepared.inputs:
                results[-1].append((yield from self._question(rows)))
        return results

    def _question(self, rows: list[Any]) -> Steps[NDArray[np.float32]]:
        """Dynamic int8 gives a whole batch one scale. So a batch holds one question's rows, in a fixed order."""
        order = sorted(range(len(rows)), key=lambda index: (len(rows[index]), rows[index].ids))
        rows_per_step = max(1, STEP_TOKENS // max(map(len, rows)))
        logits = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), rows_per_step):
            picked = order[start : start + rows_per_step]
            classes = self._session.run([rows[index] for index in picked])
            others = np.delete(classes, self._settings.entailment_class, axis=1)
            logits[picked] = classes[:, self._settings.entailment_class] - np.logaddexp.reduce(others, axis=1)
            yield
        return logits
