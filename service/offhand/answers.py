"""Logits to calibrated probabilities, and those to the answers on the wire."""

import hashlib

import msgspec
import numpy as np
from numpy.typing import NDArray

from offhand.labelled import outcomes
from offhand.manifest import Manifest
from offhand.wire import Answer, Choice, ChoiceAnswer, Noul, NoulAnswer, Question, ScoreAnswer, kind_of

_UNITS = 10_000  # probabilities have four decimals


def fingerprint(question: Question) -> str:
    """Names a question by its content, whatever its id and the order of its options."""
    return hashlib.sha256(msgspec.json.encode(question, order="sorted")).hexdigest()[:32]


def softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    shares: NDArray[np.float64] = weights / weights.sum(-1, keepdims=True)
    return shares


def outcome_logits(question: Question, branch_logits: NDArray[np.float32]) -> NDArray[np.float64]:
    """One per outcome: a noul's lone branch stands against a fixed 0."""
    lone = isinstance(question, Noul) and len(branch_logits) == 1
    return np.array([branch_logits[0], 0.0] if lone else branch_logits, np.float64)


def calibrated(question: Question, branch_logits: NDArray[np.float32], manifest: Manifest) -> NDArray[np.float64]:
    logits = outcome_logits(question, branch_logits) / manifest.temperatures[kind_of(question)]
    if manifest.calibrations and (own := manifest.calibrations.get(fingerprint(question))):
        logits = logits / own.temperature + [own.biases[name] for name in outcomes(question)]
    return softmax(logits)


def answer(question: Question, probabilities: NDArray[np.float64]) -> Answer:
    """Everything is derived from the rounded probabilities, because clients check the arithmetic."""
    units = _share_out(probabilities)
    if isinstance(question, Noul):
        return NoulAnswer(units[0] / _UNITS)
    names, count, top = outcomes(question), len(units), units.index(max(units))
    shown = {name: share / _UNITS for name, share in zip(names, units, strict=True)}
    if isinstance(question, Choice):
        confidence = (count * units[top] / _UNITS - 1) / (count - 1) if count > 1 else 1.0
        return ChoiceAnswer(names[top], _clamp(confidence), shown)
    spread = sum(share * abs(level - top) for level, share in enumerate(units)) / _UNITS
    score = sum(level * share for level, share in enumerate(units)) / _UNITS
    return ScoreAnswer(
        score,
        _clamp(1 - spread * count / (count * count // 4)),
        dict(zip(names, question.criteria, strict=True)),
        shown,
    )


def distribution(given: Answer) -> dict[str, float]:
    """An answer's probability for each outcome; a noul's are `true` and `false`."""
    return (
        {"true": given.noul, "false": round(1 - given.noul, 4)}
        if isinstance(given, NoulAnswer)
        else given.probabilities
    )


def _share_out(probabilities: NDArray[np.float64]) -> list[int]:
    """By largest remainder, so that the shares add up exactly."""
    exact = probabilities * _UNITS
    units = exact.astype(np.int64)
    units[np.argsort(units - exact, kind="stable")[: _UNITS - units.sum()]] += 1
    shares: list[int] = units.tolist()
    return shares


def _clamp(confidence: float) -> float:
    return round(min(1.0, max(0.0, confidence)), 4)
