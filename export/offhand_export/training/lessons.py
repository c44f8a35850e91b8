"""A drill as tensors, and the loss of the network's answers to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from offhand.labelled import outcomes, target
from offhand.layout import Layout
from offhand_export.training.augment import Drill
from offhand_export.training.network import Dense, Network
from offhand_export.training.recipe import FALLBACK_WEIGHT

OPPOSITE_WEIGHT = 0.6


@dataclass(frozen=True)
class Goal:
    """What the softmax over a question's branches should be, once `offsets` are added to them."""

    key: str
    offsets: Tensor
    wanted: Tensor
    weight: float = 1.0


@dataclass(frozen=True)
class Lesson:
    sequence: Dense
    branch_counts: dict[str, int]
    goals: list[Goal]
    opposites: list[tuple[str, str]]

    @classmethod
    def of(cls, drill: Drill, layout: Layout, fallback_weight: float = FALLBACK_WEIGHT) -> "Lesson":
        row = drill.row
        example = layout.example(row.state, row.questions)
        counts = {key: len(question.heads) for key, question in zip(row.questions, example.questions, strict=True)}
        goals = [goal for key in counts for goal in _goals(drill, key, fallback_weight)]
        return cls(Dense.of(example), counts, goals, drill.opposites)

    def __len__(self) -> int:
        return len(self.sequence.tokens)

    def loss(self, branch_logits: Tensor) -> Tensor:
        by_question = torch.split(branch_logits, list(self.branch_counts.values()))
        logits = dict(zip(self.branch_counts, by_question, strict=True))
        losses = []
        for goal in self.goals:
            # A noul's lone branch stands against a fixed 0.
            given = functional.pad(logits[goal.key], (0, len(goal.wanted) - len(logits[goal.key])))
            losses.append(goal.weight * functional.cross_entropy(given + goal.offsets, goal.wanted))
        for keys in self.opposites:
            one, other = (logits[key][0] for key in keys)
            # The symmetric KL divergence between one answer and the complement of the other.
            losses.append(OPPOSITE_WEIGHT * (one.sigmoid() + other.sigmoid() - 1) * (one + other))
        return torch.stack(losses).sum()


def total_loss(network: Network, lessons: Sequence[Lesson]) -> Tensor:
    logits = network([lesson.sequence for lesson in lessons])
    by_lesson = logits.split([len(lesson.sequence.heads) for lesson in lessons])
    return torch.stack(list(map(Lesson.loss, lessons, by_lesson))).sum()


def _goals(drill: Drill, key: str, fallback_weight: float) -> Iterator[Goal]:
    question = drill.row.questions[key]
    wanted = torch.tensor(target(question, drill.row.expected[key])).float()
    fallback = torch.tensor([name == drill.fallbacks.get(key) for name in outcomes(question)])
    offsets = torch.tensor(drill.option_weights.get(key, 1.0)).log()
    yield Goal(key, offsets, wanted)
    # Branches do not see each other, so the same logits also answer the question without its right option.
    if fallback.any():
        yield Goal(key, offsets - 1e4 * wanted, fallback.float(), fallback_weight)
