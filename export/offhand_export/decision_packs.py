"""The project's own training data: invented, model-written and model-labelled requests."""

import zlib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from offhand.labelled import Label, Row
from offhand.wire import Content, Question

PACKS_FOLDER = Path(__file__).with_name("packs")
Split = Literal["train", "calibration", "dev"]


class _Case(msgspec.Struct):
    state: Content
    answers: list[Label | None]


class _Pack(msgspec.Struct):
    name: str
    questions: dict[str, Question]
    cases: list[_Case]


class Fact(msgspec.Struct):
    """A sentence, and two questions whose answers hold in whatever unrelated prose it stands."""

    sentence: str
    yes: str
    no: str


def read_facts() -> list[Fact]:
    return msgspec.json.decode((PACKS_FOLDER / "facts.json").read_bytes(), type=list[Fact])


@cache
def negations() -> dict[str, str]:
    """The opposites of some nouls' instructions."""
    return msgspec.json.decode((PACKS_FOLDER / "negations.json").read_bytes(), type=dict[str, str])


def family_of(pack_name: str) -> str:
    return pack_name.partition("_")[0]


def split_of(pack_name: str) -> Split:
    """By pack, never by case: the cases of a pack are near twins."""
    remainder = zlib.crc32(pack_name.encode()) % 20
    return "dev" if remainder % 10 == 0 else "calibration" if remainder == 1 else "train"


def read_packs(split: Split) -> dict[str, list[Row]]:
    """Each pack's cases, by the pack's name."""
    lines = (line for path in sorted(PACKS_FOLDER.glob("*.jsonl")) for line in path.read_bytes().splitlines())
    packs = (msgspec.json.decode(line, type=_Pack) for line in lines if line.strip())
    return {pack.name: _rows(pack) for pack in packs if split_of(pack.name) == split}


def _rows(pack: _Pack) -> list[Row]:
    rows = []
    for index, case in enumerate(pack.cases):
        expected = {key: label for key, label in zip(pack.questions, case.answers, strict=True) if label is not None}
        rows.append(Row(case.state, {key: pack.questions[key] for key in expected}, expected, f"{pack.name}/{index}"))
    return [row for row in rows if row.expected]
