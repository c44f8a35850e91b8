"""How good a set of answers is: accuracy, calibration, rank correlation, and what a threshold buys."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import correlation

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from offhand.answers import distribution
from offhand.chunking import AnswerEach, answer_in_chunks
from offhand.errors import SetupError
from offhand.labelled import Row, outcomes, target
from offhand.wire import Noul, Question, Request, Response, Score

BINS = 10
RESAMPLES = 200
Z_95 = 1.96

Values = NDArray[np.float64]
Interval = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Graded:
    """One answer beside its label, both as distributions over the question's outcomes."""

    row: Row
    key: str
    given: Values
    wanted: Values

    @property
    def question(self) -> Question:
        return self.row.questions[self.key]

    @property
    def top_probability(self) -> float:
        return float(self.given.max())

    @property
    def right(self) -> bool:
        """A label halfway between two outcomes accepts either."""
        return bool(self.wanted[self.given.argmax()] >= self.wanted.max() - 1e-9)


@dataclass(frozen=True)
class Summary:
    """Intervals are 95%: Wilson's for accuracy, bootstrapped for the rest."""

    count: int
    accuracy: float
    accuracy_interval: Interval
    calibration_error: float
    calibration_error_interval: Interval
    brier: float
    brier_interval: Interval
    rank_correlation: float | None  # Spearman's, over the score questions
    f1: float | None  # of yes, over the nouls


def grade(answer_each: AnswerEach, rows: Sequence[Row], label: str = "") -> list[Graded]:
    results = answer_in_chunks(answer_each, (Request(row.state, row.questions) for row in rows))
    graded = []
    for row, result in zip(rows, tqdm(results, label, len(rows), unit="row", mininterval=1, leave=False), strict=True):
        if not isinstance(result, Response):
            raise SetupError(f"{row.id}: {result}")
        for key, wanted in row.expected.items():
            shares, question = distribution(result.answers[key]), row.questions[key]
            graded.append(
                Graded(row, key, np.array([shares[name] for name in outcomes(question)]), target(question, wanted))
            )
    return graded


def summarise(graded: Sequence[Graded]) -> Summary:
    confidence, right = _columns(graded)
    squared = np.array([np.square(each.given - each.wanted).sum() for each in graded])
    samples = np.random.default_rng(0).integers(len(graded), size=(RESAMPLES, len(graded)))
    error = calibration_error(confidence, right)
    # Resampling only ever adds to this error, so its spread is laid around the measured value.
    error_margin = Z_95 * float(np.std([calibration_error(confidence[sample], right[sample]) for sample in samples]))
    low, high = np.quantile(squared[samples].mean(1), [0.025, 0.975])
    return Summary(
        len(graded),
        float(right.mean()),
        _wilson(float(right.mean()), len(graded)),
        error,
        (max(0.0, error - error_margin), error + error_margin),
        float(squared.mean()),
        (float(low), float(high)),
        _rank_correlation(each for each in graded if isinstance(each.question, Score)),
        _f1([each for each in graded if isinstance(each.question, Noul)]),
    )


def calibration_error(confidence: Values, right: Values) -> float:
    """The mean gap between the top probability and the share of right answers, over ten equal bins."""
    return float(np.abs(np.bincount(_bins(confidence), confidence - right)).sum() / len(right))


def reliability(graded: Sequence[Graded]) -> list[tuple[float, float]]:
    """For each bin that has answers: their mean top probability, and their accuracy."""
    confidence, right = _columns(graded)
    bins = _bins(confidence)
    return [(float(confidence[bins == each].mean()), float(right[bins == each].mean())) for each in np.unique(bins)]


def coverage(graded: Sequence[Graded]) -> list[tuple[float, float, float]]:
    """For each threshold, falling: itself, the share of answers at or above it, and their accuracy."""
    confidence, right = _columns(graded)
    order = np.argsort(-confidence)
    ends = np.flatnonzero(np.diff(confidence[order], append=-1))  # equal probabilities pass or fail together
    precision = right[order].cumsum()[ends] / (ends + 1)
    return list(
        zip(confidence[order][ends].tolist(), ((ends + 1) / len(right)).tolist(), precision.tolist(), strict=True)
    )


def _columns(graded: Sequence[Graded]) -> tuple[Values, Values]:
    return np.array([each.top_probability for each in graded]), np.array([each.right for each in graded], np.float64)


def _bins(confidence: Values) -> NDArray[np.int64]:
    bins: NDArray[np.int64] = np.minimum((confidence * BINS).astype(np.int64), BINS - 1)
    return bins


def _wilson(share: float, count: int) -> Interval:
    centre, spread = (
        share + Z_95**2 / (2 * count),
        Z_95 * math.sqrt(share * (1 - share) / count + Z_95**2 / (4 * count**2)),
    )
    return max(0.0, (centre - spread) / (1 + Z_95**2 / count)), min(1.0, (centre + spread) / (1 + Z_95**2 / count))


def _f1(nouls: Sequence[Graded]) -> float | None:
    yeses = np.array([[each.given[0] > 0.5, each.wanted[0] > 0.5] for each in nouls])
    return float(2 * yeses.all(1).sum() / yeses.sum()) if yeses.any() else None


def _rank_correlation(scores: Iterable[Graded]) -> float | None:
    heights = np.array(
        [[shares @ np.linspace(0, 1, len(shares)) for shares in (each.given, each.wanted)] for each in scores]
    )
    if len(heights) < 3 or not np.ptp(heights, axis=0).all():
        return None
    return float(correlation(*(_ranks(column).tolist() for column in heights.T)))


def _ranks(values: Values) -> Values:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Values = (counts.cumsum() - (counts - 1) / 2)[inverse]
    return ranks
