import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offhand import Choice, Noul, Score
from offhand.answers import answer, fingerprint, softmax

logits = st.lists(st.floats(-30, 30), min_size=2, max_size=10).map(np.array)


@given(logits)
def test_a_score_is_consistent_with_its_rounded_probabilities(values):
    given = answer(Score(None, list("abcdefghij")[: len(values)]), softmax(values))
    shares = list(given.probabilities.values())
    assert sum(round(share * 10_000) for share in shares) == 10_000
    assert np.allclose(shares, softmax(values), atol=1e-4)
    assert given.score == pytest.approx(sum(level * share for level, share in enumerate(shares)))
    assert 0 <= given.confidence <= 1


def test_confidence_follows_the_published_formulas():
    assert answer(Choice(None, dict.fromkeys("abc")), np.array([0.68, 0.28, 0.04])).confidence == 0.52
    assert answer(Score(None, list("abcd")), np.array([0.02, 0.16, 0.46, 0.36])).confidence == 0.44
    assert answer(Choice(None, {"only": None}), np.array([1.0])).confidence == 1


def test_a_tie_goes_to_the_earlier_option():
    assert answer(Choice(None, dict.fromkeys("zab")), np.full(3, 1 / 3)).choice == "z"


def test_a_fingerprint_ignores_the_order_of_options_but_not_of_levels():
    assert fingerprint(Choice("?", dict.fromkeys("ab"))) == fingerprint(Choice("?", dict.fromkeys("ba")))
    assert fingerprint(Score("?", ["a", "b"])) != fingerprint(Score("?", ["b", "a"]))


def test_fingerprints_never_change():
    """Users' calibrations are stored under them."""
    assert fingerprint(Noul("Is it late?")) == "a20bb78eba8314687d0b05afe82aef10"
