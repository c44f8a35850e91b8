"""The `recipe.toml` in a shipped model's folder."""

from pathlib import Path
from typing import Any

import msgspec

from offhand.manifest import CheckpointPin

FALLBACK_WEIGHT = 0.5  # of a choice without its right option; more makes a none option win more often


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    description: str
    multilingual: bool = False
    checkpoint: CheckpointPin
    parent: str | None = None  # a model whose adapter the first run continues
    seed: int
    steps: int
    batch_tokens: int
    max_example_tokens: int
    peak_rate: float
    frozen_layers: int
    int8: bool = False  # for the frozen weights' products: faster on most CPUs, at the cost of a little noise
    kept: float = 1  # the share of the run's change to the weights; a narrow run costs accuracy on other questions
    cases_seen: int = 0  # of each pack, by the parent under the same seed; the run begins with the others
    fallback_weight: float = FALLBACK_WEIGHT
    repeats: dict[str, int] = {}  # families of packs that are taken whole, this many times in a round; 0 leaves one out
    public_share: float  # of the tokens
    public_sets: list[str]
    haystack_share: float = 0
    prose_sets: list[str] = []  # public sets whose sentences fill the haystacks
    calibration_sets: list[str]  # public tasks that are never trained on
    calibration_cases: int = 3  # of each calibration pack; each set gives five times as many
    then: list[dict[str, Any]] = []  # later runs, each by the settings in which it differs from the first

    def runs(self) -> list["Recipe"]:
        first = msgspec.to_builtins(self) | {"cases_seen": 0, "then": []}
        later = (first | {"seed": self.seed + number} | changes for number, changes in enumerate(self.then, 1))
        return [self, *(msgspec.convert(settings, Recipe) for settings in later)]


def read_recipe(folder: Path) -> Recipe:
    return msgspec.toml.decode((folder / "recipe.toml").read_bytes(), type=Recipe)
