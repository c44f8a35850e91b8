"""Tasks that test one skill each: a none option, negation, and one sentence in a long state."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from random import Random

import msgspec
import numpy as np

from offhand.labelled import Row
from offhand.scoring import Graded
from offhand.wire import Choice, Noul
from offhand_bench.workloads import prose
from offhand_export.training.augment import has_catch_all

Tasks = dict[str, list[Row]]

_NEGATIONS_FILE = Path(__file__).with_name("dev_negations.json")
_NONE_PRESENT = "none: right option present"
# Worded unlike the ones that training adds.
_NONE_OPTIONS = [
    ("not_listed", None),
    ("neither", "None of the other options is right"),
    ("unmatched", "Anything not named here"),
]
_DEPTHS = {"start": 0, "middle": 0.5, "end": 1}
_NEEDLES = {
    "Was a lighthouse keeper injured?": "The lighthouse keeper was taken to hospital after a fall.",
    "Are there bees at the museum?": "A swarm of bees has settled in the museum's chimney.",
    "Is the ferry service suspended?": "The ferry to the island will not sail until the spring.",
    "Does the text report a forgery?": "Someone has forged the mayor's signature on the permit.",
    "Was a telescope damaged?": "The observatory's telescope mirror cracked in the frost.",
    "Did a choir win a prize?": "Our choir won first prize at the regional festival.",
    "Did any goats get loose?": "Two goats escaped from the petting zoo overnight.",
    "Is a windmill for sale?": "The owners have put the old windmill on the market.",
    "Has a marathon been rerouted?": "This year's marathon will take a different course, avoiding the docks.",
    "Did an astronaut visit a school?": "An astronaut came to speak to the pupils at our school.",
    "Is a monastery making cheese?": "The monks at the abbey have started producing their own cheese.",
    "Has a volcano disrupted flights?": "Ash from the volcano has grounded every plane at the airport.",
    "Was a novel turned into an opera?": "Her second novel has been adapted as an opera.",
    "Is a carousel being repainted?": "Volunteers are giving the carousel horses a fresh coat of paint.",
    "Did a diver find a shipwreck?": "A diver has come across the wreck of a galleon in the bay.",
    "Is an ambassador learning to surf?": "The ambassador has begun taking surfing lessons.",
    "Has an aquarium got new penguins?": "Six penguins arrived at the aquarium this morning.",
    "Was a time capsule opened?": "The class of 1975 finally unsealed its time capsule.",
}


def one_question_each(rows: Sequence[Row]) -> list[Row]:
    return [
        Row(row.state, {"q": row.questions[key]}, {"q": label}, row.id)
        for row in rows
        for key, label in row.expected.items()
    ]


def none_of_these(rows: Sequence[Row]) -> Tasks:
    present, removed = [], []
    choices = (
        (row, question)
        for row in rows
        if isinstance(question := row.questions["q"], Choice)
        and len(question.criteria) >= 4
        and not has_catch_all(question)
    )
    for (row, question), (none, about) in zip(choices, cycle(_NONE_OPTIONS)):
        options = question.criteria | {none: about}
        others = {name: text for name, text in options.items() if name != row.expected["q"]}
        present.append(Row(row.state, {"q": Choice(question.instructions, options)}, row.expected, row.id))
        removed.append(Row(row.state, {"q": Choice(question.instructions, others)}, {"q": none}, row.id))
    return {_NONE_PRESENT: present, "none: right option removed": removed}


def negated(rows: Sequence[Row]) -> Tasks:
    """Each noul beside its opposite: reworded as a person would, or put in a frame."""
    reworded = msgspec.json.decode(_NEGATIONS_FILE.read_bytes(), type=dict[str, str])
    tasks = defaultdict(list)
    for row in rows:
        question, label = row.questions["q"], row.expected["q"]
        if not isinstance(label, bool) or question.criteria or not isinstance(text := question.instructions, str):
            continue
        framed = f"It is untrue that t{text[1:]}" if re.fullmatch(r"The [^.?]+\.", text) else None
        for name, opposite in (("reworded", reworded.get(text)), ("framed", framed)):
            if opposite:
                pair = Row(row.state, {"q": question, "not": Noul(opposite)}, {"q": label, "not": not label}, row.id)
                tasks[f"negation: {name}"].append(pair)
    return dict(sorted(tasks.items()))


def haystacks(tokens: int, count: int) -> list[Row]:
    """Pairs of states with the same prose. Each holds the half of the deciding sentences that the other lacks."""
    random = Random(tokens)
    rows: list[Row] = []
    for _ in range(-(-count // 2)):
        around = prose(tokens - 60, random)
        asked = random.sample(list(_NEEDLES), len(_NEEDLES))
        for hidden in (asked[::2], asked[1::2]):
            sentences, keys = list(around), {}
            for question, (name, depth) in zip(hidden, cycle(_DEPTHS.items())):
                sentences.insert(round(depth * len(sentences)), _NEEDLES[question])
                keys[question] = name
            questions = {f"{keys.get(text, 'absent')} {index}": text for index, text in enumerate(asked)}
            rows.append(
                Row(
                    " ".join(sentences),
                    {key: Noul(text) for key, text in questions.items()},
                    {key: text in hidden for key, text in questions.items()},
                    f"haystack {len(rows)}",
                )
            )
    return rows


def probe_figures(graded: dict[str, list[Graded]]) -> Iterator[tuple[str, float]]:
    for name, group in graded.items():
        if name == _NONE_PRESENT:
            yield f"{name}: none wins", float(np.mean([each.given.argmax() == len(each.given) - 1 for each in group]))
        elif name.startswith("negation: "):
            sums = np.array([each.given[0] for each in group]).reshape(-1, 2).sum(1)
            yield f"{name}: pairs that sum to within 0.1 of 1", float(np.mean(np.abs(sums - 1) <= 0.1))
        elif name.startswith("needle: "):
            for place in (*_DEPTHS, "absent"):
                yield f"{name}: {place}", float(np.mean([each.right for each in group if each.key.startswith(place)]))
