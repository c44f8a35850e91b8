"""Lessons in finding a few sentences in a very long state, at the cost of a short one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from offhand.labelled import Row
from offhand.layout import MAX_QUESTION_TOKENS, Example, Layout, Tokens
from offhand.render import render_state
from offhand.wire import Noul
from offhand_export.decision_packs import read_facts
from offhand_export.training.augment import Drill
from offhand_export.training.lessons import Lesson
from offhand_export.training.network import Dense

WINDOW_WORDS = 80
FACTS_PER_WINDOW = 2
MIN_SENTENCE_WORDS = 8


def haystack_lessons(prose: Sequence[Row], layout: Layout, random: Random) -> Iterator[Lesson]:
    """Two windows hold facts amid prose. A third holds only prose, and counts as up to a whole state's worth."""
    passages = (passage for row in prose for passage in render_state(row.state))
    texts = {passage.text.rpartition(": ")[2].rstrip(";") for passage in passages}
    sentences = sorted(
        text for text in texts if text.endswith(".") and MIN_SENTENCE_WORDS <= len(text.split()) <= WINDOW_WORDS / 2
    )
    facts = read_facts()

    def window(hidden: list[str]) -> Tokens:
        parts = list(hidden)
        while len(" ".join(parts).split()) < WINDOW_WORDS - MIN_SENTENCE_WORDS:
            parts.append(random.choice(sentences))
        return layout.example(" ".join(random.sample(parts, len(parts))), {"": Noul("?")}).windows[0]

    while True:
        drawn = random.sample(facts, 3 * FACTS_PER_WINDOW)
        absent, present = drawn[:FACTS_PER_WINDOW], drawn[FACTS_PER_WINDOW:]
        drill = Drill(Row("", {}, {}))
        for fact in drawn:
            drill.ask(fact.yes, Noul(fact.yes), fact not in absent)
        for fact in random.sample(present, FACTS_PER_WINDOW):
            drill.ask(fact.no, Noul(fact.no), False)
        filler = window([])
        windows = random.sample([filler, *(window([fact.sentence for fact in present[i::2]]) for i in (0, 1))], 3)
        example = Example(windows, layout.example("", drill.row.questions).questions)
        copies = (MAX_QUESTION_TOKENS / len(filler)) ** random.uniform(0.3, 1.1)
        sequence = replace(Dense.of(example), copies=[copies if each is filler else 1 for each in windows])
        yield replace(Lesson.of(drill, layout), sequence=sequence)
