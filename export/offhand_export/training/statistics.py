"""What quantisation needs to know of a linear layer's input: by channel, the lowest, highest, mean and RMS."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from offhand_export.checkpoint import Floats


def channel_statistics(x: Tensor) -> Tensor:
    return torch.stack([x.amin(0), x.amax(0), x.mean(0), x.square().mean(0)])


def merge_statistics(parts: Sequence[Tensor]) -> Floats:
    lowest, highest, means, squares = torch.stack(list(parts), 1).numpy()
    return np.stack([lowest.min(0), highest.max(0), means.mean(0), np.sqrt(squares.mean(0))])
