"""Whether a state should go to an English or a multilingual model. It never decides an answer."""

import re
from itertools import islice

from offhand.render import render_state
from offhand.wire import Content

_WORD = re.compile(r"[^\W\d_]+")
_SAMPLE_PASSAGES = 50
_ENGLISH = re.compile("the|and|is|are|was|of|to|you|it|this|that|my|for|with|have|not|please|can|what")
_OTHER_LATIN = re.compile(
    "der|das|und|ist|nicht|ich|ein|eine|mein|meine|bitte|le|la|les|est|et|je|une|pas|mon|vous|el|los|las|es|que|por|"
    "para|una|mi|il|che|di|non|sono|um|uma|meu|het|een|niet|ik|och|att|inte|nie|jest|bir|yang|dan|tidak|saya|"
    ".*[^a-z].*"
)


def is_english(state: Content) -> bool:
    """By script, then by the commonest words. Text with no sign either way counts as English."""
    text = " ".join(passage.text for passage in islice(render_state(state), _SAMPLE_PASSAGES))
    words = _WORD.findall(text.lower())
    letters = "".join(words)
    if sum(not letter.isascii() for letter in letters) > 0.15 * len(letters):
        return False
    english, other = (sum(bool(common.fullmatch(word)) for word in words) for common in (_ENGLISH, _OTHER_LATIN))
    return english >= other
