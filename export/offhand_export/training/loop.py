"""Optimise the adapter on batches of lessons."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from offhand_export.training.lessons import Lesson, total_loss
from offhand_export.training.network import Network

WARM_UP_SHARE = 0.02
DECAY_SHARE = 0.6


class Trainer:
    """Each worker thread runs its own share of a batch. That scales better than threads inside each operator."""

    def __init__(self, network: Network, peak_rate: float, workers: int) -> None:
        torch.set_num_threads(1)
        self.network = network
        self._peak_rate = peak_rate
        self._workers = workers
        self._pool = ThreadPoolExecutor(workers, initializer=torch.set_flush_denormal, initargs=(True,))
        self._parameters = network.learning_parameters()
        self.optimiser = torch.optim.AdamW(self._parameters, betas=(0.9, 0.99), weight_decay=0.01, fused=True)

    def step(self, lessons: Sequence[Lesson], progress: float) -> float:
        """One update, `progress` (0 to 1) of the way through the run. Returns the mean loss of a question."""
        shares: list[list[Lesson]] = [[] for _ in range(self._workers)]
        for lesson in sorted(lessons, key=len, reverse=True):
            min(shares, key=lambda share: sum(map(len, share))).append(lesson)
        losses, gradients = zip(*self._pool.map(self._gradients, filter(None, shares)), strict=True)
        question_count = sum(len(lesson.branch_counts) for lesson in lessons)
        for parameter, *parts in zip(self._parameters, *gradients, strict=True):
            parameter.grad = sum(parts[1:], parts[0]) / question_count
        torch.nn.utils.clip_grad_norm_(self._parameters, 1.0)
        rate = self._peak_rate * min(1, 0.1 + progress / WARM_UP_SHARE, (1 - progress) / DECAY_SHARE)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return float(sum(losses) / question_count)

    def _gradients(self, lessons: list[Lesson]) -> tuple[float, tuple[Tensor, ...]]:
        loss = total_loss(self.network, lessons)
        return loss.item(), torch.autograd.grad(loss, self._parameters)
