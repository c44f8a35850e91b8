"""Built-in streams of requests. Every state is new text, except in the two that are there to hit the cache."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count, product
from random import Random

from offhand.render import render_state
from offhand.wire import Choice, Content, Noul, Question, Request, Score
from offhand_export.decision_packs import read_packs

DEFAULT_WORKLOADS = ("short", "page", "nine", "77")
CACHE_HIT_WORKLOADS = ("chat", "cached")

THREE: dict[str, Question] = {
    "urgent": Noul("Does this message convey urgency?"),
    "team": Choice("Which team should handle this?", {"billing": None, "technical": None, "sales": None}),
    "frustration": Score("How frustrated is the customer?", ["Calm", "Frustrated", "Very angry"]),
}
NINE: dict[str, Question] = THREE | {
    "refund": Noul("Is the customer asking for money back?"),
    "leaving": Noul("Does the customer threaten to leave?"),
    "personal": Noul("Does the text contain personal data?"),
    "channel": Choice(
        "How should we reply?", {"email": "A written answer", "phone": "A call back", "none": "No reply"}
    ),
    "topic": Choice("What is it mainly about?", dict.fromkeys(["delivery", "quality", "price", "account", "other"])),
    "effort": Score("How much work will it take?", ["A minute", "An hour", "A day or more"]),
}

_THINGS = (
    "card", "transfer", "payment", "refund", "invoice", "account", "password", "order", "delivery", "subscription",
    "address", "statement", "loan", "deposit", "voucher",
)  # fmt: skip
_TROUBLES = (
    "declined", "pending", "missing", "not_working", "charged_twice", "wrong_amount", "cancelled", "delayed", "blocked",
    "expired", "fee_question", "limit_reached", "not_recognised", "how_to_change", "lost_or_stolen",
    "needs_verification", "reverted",
)  # fmt: skip
_PIECE = re.compile(r"\w+|[^\w\s]")
_TOKENS_PER_PIECE = 1.02  # measured with the base model's tokenizer


@cache
def _sentences() -> list[str]:
    states = (row.state for pack in read_packs("train").values() for row in pack if isinstance(row.state, str))
    texts = (passage.text for state in states for passage in render_state(state))
    return sorted({text for text in texts if re.fullmatch(r"[A-Z][A-Za-z ,']{30,140}\.", text)})


def prose(tokens: int, random: Random) -> list[str]:
    """Sentences that come to about this many tokens."""
    sentences, pieces = [], tokens / _TOKENS_PER_PIECE
    while pieces > 7:
        sentences.append(random.choice(_sentences()))
        pieces -= len(_PIECE.findall(sentences[-1]))
    return sentences


def short_message(random: Random) -> str:
    opening, verb = (
        random.choice(["Help", "Hello", "Please", "Hey", "Sorry"]),
        random.choice(["failing", "stuck", "late", "missing"]),
    )
    return f"{opening}! My {random.choice(_THINGS)} has been {verb} for {random.randrange(2, 400)} days."


def _intents(size: int) -> dict[str, Question]:
    names = Random(size).sample([f"{thing}_{trouble}" for thing, trouble in product(_THINGS, _TROUBLES)], size)
    return {"intent": Choice("What does the customer want?", dict.fromkeys(names))}


def _fresh(tokens: int | None, questions: dict[str, Question], random: Random) -> Iterator[Request]:
    while True:
        yield Request(" ".join(prose(tokens, random)) if tokens else short_message(random), questions)


def _chat(random: Random) -> Iterator[Request]:
    while True:
        messages: list[Content] = []
        for turn in range(30):
            messages.append({"role": "assistant" if turn % 2 else "user", "text": " ".join(prose(40, random))})
            yield Request({"messages": messages.copy()}, THREE)


def _cached(random: Random) -> Iterator[Request]:
    state = " ".join(prose(2000, random))
    for number in count():
        yield Request(state, THREE | {"urgent": Noul(f"Does this mention {random.choice(_THINGS)} {number}?")})


WORKLOADS: dict[str, Callable[[Random], Iterator[Request]]] = {
    "short": partial(_fresh, None, THREE),
    "page": partial(_fresh, 200, THREE),
    "nine": partial(_fresh, 440, NINE),
    "77": partial(_fresh, None, _intents(77)),
    "255": partial(_fresh, None, _intents(255)),
    "2k": partial(_fresh, 2000, THREE),
    "3k": partial(_fresh, 3000, THREE),
    "30k": partial(_fresh, 30_000, THREE),
    "chat": _chat,
    "cached": _cached,
}
