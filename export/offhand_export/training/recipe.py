"""The `recipe.toml` in a shipped model's folder."""

from pathlib import Path

import msgspec

from offhand.manifest import CheckpointPin


class Parent(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model whose adapter the run continues."""

    model: str
    cases_seen: int  # of each pack, under the same seed; the run begins with the others


class Finish(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A short second run, with these settings in place of the recipe's."""

    steps: int
    peak_rate: float
    repeats: dict[str, int]
    kept: float  # the share of its change to the weights; all of it costs accuracy on other questions


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    description: str
    multilingual: bool = False
    checkpoint: CheckpointPin
    parent: Parent | None = None
    finish: Finish | None = None
    seed: int
    steps: int
    batch_tokens: int
    max_example_tokens: int
    peak_rate: float
    frozen_layers: int
    fallback_weight: float = 0.5  # of a choice without its right option; more makes a none option win more often
    repeats: dict[str, int] = {}  # families of packs that are taken whole, this many times in a round; 0 leaves one out
    public_share: float  # of the tokens
    public_sets: list[str]
    haystack_share: float = 0
    prose_sets: list[str] = []  # public sets whose sentences fill the haystacks
    calibration_sets: list[str]  # public tasks that are never trained on
    calibration_cases: int = 3  # of each calibration pack; each set gives five times as many


def read_recipe(folder: Path) -> Recipe:
    return msgspec.toml.decode((folder / "recipe.toml").read_bytes(), type=Recipe)
