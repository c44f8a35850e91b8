"""The check that quantising has not changed a model's answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
from tqdm import tqdm

from offhand.answers import calibrated
from offhand.labelled import Row
from offhand.model import Model
from offhand.wire import Request
from offhand_export.decision_packs import read_packs

CHECK_QUESTIONS = 40
CLEAR_MARGIN = 0.1


@dataclass(frozen=True)
class Agreement:
    """Of int8 with fp32."""

    questions: int
    same_clear_answer: float  # among questions where fp32's margin is over CLEAR_MARGIN
    mean_change: float
    largest_change: float

    @classmethod
    def of(cls, exact: list[np.ndarray], quantised: list[np.ndarray]) -> "Agreement":
        pairs = list(zip(exact, quantised, strict=True))
        same = [a.argmax() == b.argmax() for a, b in pairs if len(a) > 1 and np.diff(np.sort(a)[-2:]) > CLEAR_MARGIN]
        changes = [np.abs(a - b) for a, b in pairs]
        return cls(
            len(pairs),
            float(np.mean(same or [1])),
            float(np.mean([c.mean() for c in changes])),
            float(max(c.max() for c in changes)),
        )

    @property
    def acceptable(self) -> bool:
        """Loose enough for a small sample; a recipe that ruins the model misses it by far."""
        return self.same_clear_answer >= 0.9 and self.mean_change <= 0.03

    def __str__(self) -> str:
        return (
            f"int8 against fp32 on {self.questions} questions: {self.same_clear_answer:.1%} of clear answers the same, "
            f"probabilities moved by {self.mean_change:.4f} on average and {self.largest_change:.3f} at most"
        )


def sample_dev_rows(question_count: int, max_characters: float = float("inf")) -> Iterator[Row]:
    rows = [row for pack in read_packs("dev").values() for row in pack if len(str(row.state)) <= max_characters]
    for row in Random(0).sample(rows, len(rows)):
        yield row
        question_count -= len(row.questions)
        if question_count <= 0:
            return


def answer_rows(model: Model, rows: Sequence[Row], precision: str) -> list[np.ndarray]:
    return [
        calibrated(question, logits, model.manifest)
        for row in tqdm(rows, f"Checking {precision}", unit="request", mininterval=1)
        for question, logits in zip(
            row.questions.values(), model.logits(Request(row.state, row.questions)), strict=True
        )
    ]
