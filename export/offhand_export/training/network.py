"""The network in torch, with a LoRA adapter. It reads the same layout as the served graph, through one dense mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from offhand.layout import WINDOW_FOCUS, Example
from offhand_export.checkpoint import BLOCK_LINEARS, Adapter, Affine, Checkpoint

RANK = 16
ADAPTER_GAIN = 2.0


@dataclass(frozen=True)
class Dense:
    """An example as one sequence: its windows, then its questions."""

    tokens: Tensor  # [n]
    distances: Tensor  # [n, n], the query's position minus the key's
    visible: Tensor  # [n, n]
    windows: list[int]  # their lengths
    heads: Tensor  # the rows whose logits are wanted
    copies: list[float] | None = None  # how many windows like it each window stands for

    @classmethod
    def of(cls, example: Example) -> "Dense":
        size, state_size = example.token_count, sum(map(len, example.windows))
        seen_at = [np.r_[window[0] - 1, window] for window in example.window_positions()]
        positions = np.concatenate([*seen_at, example.question_positions()])
        visible, start, heads = np.zeros((size, size), bool), 0, []
        for window in example.windows:
            visible[start : start + len(window), start : start + len(window)] = True
            visible[state_size:, start + 1 : start + len(window)] = True
            start += len(window)
        for question in example.questions:
            own = visible[start:, start:]
            for rows, groups in question.blocks:
                own[np.ix_(rows, rows)] |= (groups == 0) | (groups == groups[:, None])
            for read in question.reads:
                own[read] = True
            heads.append(question.heads + start)
            start += len(question.tokens)
        return cls(
            torch.tensor(
                np.concatenate([*example.windows, *(question.tokens for question in example.questions)])
            ).long(),
            torch.tensor(positions[:, None] - positions).long(),
            torch.tensor(visible),
            [len(window) for window in example.windows],
            torch.tensor(np.concatenate(heads)).long(),
        )


class AdaptedLinear(nn.Module):
    def __init__(self, stock: Affine) -> None:
        super().__init__()
        outputs, inputs = stock.weight.shape
        self.weight, self.stock_bias = torch.tensor(stock.weight), torch.tensor(stock.bias)
        self.down = nn.Parameter(torch.empty(RANK, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.up = nn.Parameter(torch.zeros(outputs, RANK))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.product: Callable[[Tensor], Tensor] = self.exact_product

    def exact_product(self, x: Tensor) -> Tensor:
        return x @ self.weight.T

    def forward(self, x: Tensor) -> Tensor:
        stock = self.product(x).add_(self.stock_bias + self.bias)
        if not self.up.requires_grad and not self.up.any():
            return stock
        return stock.addmm_((x @ self.down.T) * ADAPTER_GAIN, self.up.T)


class Network(nn.Module):
    def __init__(self, checkpoint: Checkpoint, adapter: Adapter | None = None) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        layers = range(checkpoint.layer_count)
        names = [*(f"{layer}.{part}" for layer in layers for part in BLOCK_LINEARS), "pooler", "verdict"]
        self.linears = {name: AdaptedLinear(checkpoint.affine(name)) for name in names}
        self.registered = nn.ModuleList(self.linears.values())
        norms = ["embedding_norm", *(f"{layer}.{part}_norm" for layer in layers for part in ("attention", "output"))]
        self.norms = {name: [torch.tensor(part) for part in vars(checkpoint.affine(name)).values()] for name in norms}
        self.embeddings = torch.tensor(checkpoint.embeddings())
        self.buckets = torch.tensor(checkpoint.buckets).long()
        self.tables = [
            [torch.tensor(checkpoint.position_table(layer, part)) for part in ("key", "query")] for layer in layers
        ]
        for name, array in (adapter or {}).items():
            linear_name, _, part = name.rpartition(".")
            getattr(self.linears[linear_name], part).data = torch.tensor(array).float() / (
                ADAPTER_GAIN if part == "up" else 1
            )

    def freeze(self, layer_count: int) -> None:
        """The lowest layers learn nothing, which saves their backward pass."""
        for index, linear in enumerate(self.registered):
            linear.requires_grad_(index >= layer_count * len(BLOCK_LINEARS))

    def learning_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def adapter(self) -> Adapter:
        return {
            f"{name}.{part}": (tensor * (ADAPTER_GAIN if part == "up" else 1)).detach().numpy()
            for name, linear in self.linears.items()
            if linear.up.any()
            for part, tensor in linear.named_parameters()
        }

    def forward(self, examples: Sequence[Dense]) -> Tensor:
        """The logit of every head. The linear layers see all examples at once, attention one at a time."""
        sizes = [len(example.tokens) for example in examples]
        heads = torch.cat(
            [example.heads + start for example, start in zip(examples, accumulate(sizes, initial=0), strict=False)]
        )
        reach = len(self.buckets) // 2
        buckets = [self.buckets[example.distances.clamp(-reach, reach) + reach] for example in examples]
        hidden = self._norm(
            "embedding_norm", self.embeddings[torch.cat([example.tokens for example in examples])].float()
        )
        for layer in range(self.checkpoint.layer_count):
            query, key, value = (
                self.linears[f"{layer}.{part}"](hidden).split(sizes) for part in ("query", "key", "value")
            )
            context = torch.cat(
                [self._attend(layer, *parts) for parts in zip(examples, buckets, query, key, value, strict=True)]
            )
            if layer == self.checkpoint.layer_count - 1:
                hidden, context = hidden[heads], context[heads]
            hidden = self._norm(f"{layer}.attention_norm", hidden + self.linears[f"{layer}.mix"](context))
            expanded = functional.gelu(self.linears[f"{layer}.expand"](hidden))
            hidden = self._norm(f"{layer}.output_norm", hidden + self.linears[f"{layer}.contract"](expanded))
        logits: Tensor = self.linears["verdict"](functional.gelu(self.linears["pooler"](hidden)))
        return logits[:, 0]

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.norms[name]
        return functional.layer_norm(x, weight.shape, weight, bias, self.checkpoint.norm_epsilon)

    def _attend(self, layer: int, example: Dense, buckets: Tensor, *projections: Tensor) -> Tensor:
        head_count = self.checkpoint.head_count
        query, key, value = (x.view(len(x), head_count, -1).transpose(0, 1) for x in projections)  # [heads, n, width]
        lowest, highest = int(buckets.min()), int(buckets.max())
        position_keys, position_queries = (table[:, lowest : highest + 1] for table in self.tables[layer])
        index = (buckets - lowest).expand(head_count, -1, -1)
        scores: Tensor = (
            query @ key.mT + (query @ position_keys.mT).gather(2, index) + (position_queries @ key.mT).gather(1, index)
        )
        scores = torch.where(example.visible, scores * self.checkpoint.score_scale, -1e9)
        if len(example.windows) > 1:
            scores = _focus(scores, example.windows, torch.tensor(example.copies or 1.0).log())
        return (scores.softmax(-1) @ value).transpose(0, 1).flatten(1)


def _focus(scores: Tensor, windows: list[int], log_copies: Tensor) -> Tensor:
    """Shift the questions' scores so that the windows' shares follow WINDOW_FOCUS."""
    state_size = sum(windows)
    shares = torch.stack(
        [part.logsumexp(-1) for part in torch.split(scores[:, state_size:, :state_size], windows, -1)], -1
    )
    total = (WINDOW_FOCUS * shares + log_copies).logsumexp(-1, keepdim=True)
    shift = (WINDOW_FOCUS - 1) * (shares - total / WINDOW_FOCUS) + log_copies
    others = scores.shape[-1] - state_size
    return scores + functional.pad(shift.repeat_interleave(torch.tensor(windows), -1), (0, others, state_size, 0))
