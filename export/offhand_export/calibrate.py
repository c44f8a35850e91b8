"""Fit temperatures, and biases for a user's own questions, to labels. Needs no torch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from tqdm import tqdm

from offhand.answers import calibrated, fingerprint, outcome_logits, softmax
from offhand.chunking import CHUNK_ROWS, chunks
from offhand.engine import Engine
from offhand.errors import OffhandError, SetupError
from offhand.labelled import Row, outcomes, target
from offhand.manifest import Manifest, QuestionCalibration
from offhand.scoring import Graded, Values
from offhand.wire import Request, kind_of
from offhand_export.checkpoint import Floats

MIN_LABELS = 50
MIN_GROUP_LABELS = 20  # for one question, or for one type
FOLDS = 5
BIAS_SPREAD = 1.5  # the prior's standard deviation, in logits: few labels move a bias only a little
LOG_TEMPERATURE_SPREAD = 0.75
_TEMPERATURES = np.geomspace(0.2, 20, 185)


@dataclass(frozen=True, slots=True)
class Observed:
    """A question's raw logits beside its label."""

    row: Row
    key: str
    branch_logits: Floats

    def graded(self, manifest: Manifest) -> Graded:
        question = self.row.questions[self.key]
        return Graded(
            self.row,
            self.key,
            calibrated(question, self.branch_logits, manifest),
            target(question, self.row.expected[self.key]),
        )


def observe(engine: Engine, rows: Sequence[Row]) -> list[Observed]:
    observed = []
    for chunk in chunks(tqdm(rows, "Answering", unit="row", mininterval=1, leave=False), CHUNK_ROWS):
        items = []
        for row in chunk:
            try:
                items.append(engine.prepare(Request(row.state, row.questions)))
            except OffhandError as error:
                raise SetupError(f"{row.id}: {error}") from None
        for row, logits in zip(chunk, engine.logits(items), strict=True):
            observed += [Observed(row, key, branches) for key, branches in zip(row.questions, logits, strict=True)]
    return observed


def fit(manifest: Manifest, observed: Sequence[Observed], per_question: bool = True) -> Manifest:
    """A question with enough labels gets a calibration of its own. The other labels fit their type's temperature."""
    by_question, by_kind = defaultdict(list), defaultdict(list)
    for each in observed:
        by_question[fingerprint(each.row.questions[each.key])].append(each)
    frequent = {name: group for name, group in by_question.items() if per_question and len(group) >= MIN_GROUP_LABELS}
    for each in (each for name, group in by_question.items() if name not in frequent for each in group):
        by_kind[kind_of(each.row.questions[each.key])].append(each)
    fitted = {kind: _fit_temperature(group) for kind, group in by_kind.items() if len(group) >= MIN_GROUP_LABELS}
    temperatures = manifest.temperatures | fitted
    calibrations = {name: _fit_question(group, temperatures) for name, group in frequent.items()}
    return msgspec.structs.replace(
        manifest, temperatures=temperatures, calibrations=manifest.calibrations | calibrations
    )


def cross_validate(manifest: Manifest, observed: Sequence[Observed]) -> list[Graded]:
    """Each answer under a fit that did not see its row."""
    folds = {row_id: index % FOLDS for index, row_id in enumerate(dict.fromkeys(each.row.id for each in observed))}
    fits = [fit(manifest, [each for each in observed if folds[each.row.id] != fold]) for fold in range(FOLDS)]
    return [each.graded(fits[folds[each.row.id]]) for each in observed]


def _fit_temperature(group: list[Observed]) -> float:
    losses = np.log(_TEMPERATURES) ** 2 / (2 * LOG_TEMPERATURE_SPREAD**2)
    for each in group:
        question = each.row.questions[each.key]
        shares = softmax(outcome_logits(question, each.branch_logits) / _TEMPERATURES[:, None])
        losses -= np.log(shares + 1e-12) @ target(question, each.row.expected[each.key])
    return round(float(_TEMPERATURES[losses.argmin()]), 3)


def _fit_question(group: list[Observed], temperatures: dict[str, float]) -> QuestionCalibration:
    """Newton's method on the sharpness (1 / temperature) and the biases, in which the loss is convex."""
    first = group[0].row.questions[group[0].key]
    names = outcomes(first)
    logits, wanted = np.empty((2, len(group), len(names)))
    for index, each in enumerate(group):
        question = each.row.questions[each.key]
        order = [outcomes(question).index(name) for name in names]  # rows may list the options in other orders
        logits[index] = outcome_logits(question, each.branch_logits)[order] / temperatures[kind_of(first)]
        wanted[index] = target(question, each.row.expected[each.key])[order]
    start: Values = np.r_[1.0, np.zeros(len(names))]
    prior = np.r_[LOG_TEMPERATURE_SPREAD**-2, np.full(len(names), BIAS_SPREAD**-2)]
    fitted = start.copy()
    for _ in range(60):
        shares = softmax(logits * fitted[0] + fitted[1:])
        centred = logits - (shares * logits).sum(1, keepdims=True)
        gradient = np.r_[((shares - wanted) * logits).sum(), (shares - wanted).sum(0)] + prior * (fitted - start)
        curvature = np.diag(prior + np.r_[(shares * centred**2).sum(), shares.sum(0)])
        curvature[0, 1:] = curvature[1:, 0] = (shares * centred).sum(0)
        curvature[1:, 1:] -= shares.T @ shares
        step = np.linalg.solve(curvature, gradient)
        # A step that moves no logit by much cannot overshoot.
        fitted -= step / max(1, np.abs(centred * step[0] + step[1:]).max())
        fitted[0] = max(fitted[0], 1 / _TEMPERATURES[-1])
    return QuestionCalibration(
        round(1 / float(fitted[0]), 4), dict(zip(names, fitted[1:].round(4).tolist(), strict=True))
    )
