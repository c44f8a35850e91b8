import json
from pathlib import Path

import numpy as np
import pytest

from helpers import copy_of_base, run_offhand
from offhand import Choice, Engine, Noul
from offhand.answers import softmax
from offhand.errors import ContextTooLarge, SetupError
from offhand.labelled import Row
from offhand.manifest import read_manifest
from offhand.scoring import summarise
from offhand.store import find_model
from offhand_export.calibrate import Observed, fit

FIXTURE = Path(__file__).with_name("fixtures") / "format-1"
FOODS = {
    "red": "apple pear plum cherry mango lemon peach grape melon banana",
    "blue": "pork beef lamb ham bacon veal steak sausage chicken turkey",
}
SHELF = {"shelf": Choice("Which shelf?", {"red": None, "blue": None})}


@pytest.fixture
def labels(built, tmp_path):
    """A rule that no model can guess: fruit goes on the red shelf, meat on the blue."""
    rows = [
        f"{size} {food},{shelf}"
        for shelf, foods in FOODS.items()
        for food in foods.split()
        for size in ("fresh", "cheap", "some")
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["text,shelf", *rows]))
    (tmp_path / "q.yaml").write_text("shelf: {type: choice, instructions: 'Which shelf?', criteria: [red, blue]}")
    return [
        tmp_path / "labels.csv",
        "--questions",
        tmp_path / "q.yaml",
        "--column",
        "text",
        "--name",
        "shelves",
        "-o",
        tmp_path / "model",
    ]


def test_a_fit_recovers_a_known_temperature_and_bias():
    random, question = np.random.default_rng(0), Choice("?", dict.fromkeys("abc"))
    logits = random.normal(0, 4, (1500, 3)).astype(np.float32)
    drawn = [random.choice(list("abc"), p=softmax(each.astype(float) / 3 + [1, 0, -1])) for each in logits]
    observed = [
        Observed(Row("", {"q": question}, {"q": str(label)}), "q", each)
        for each, label in zip(logits, drawn, strict=True)
    ]
    parent = read_manifest(find_model("base"))
    fitted = fit(parent, observed)
    (own,) = fitted.calibrations.values()
    assert own.temperature * parent.temperatures["choice"] == pytest.approx(3, rel=0.1)
    assert list(own.biases.values()) == pytest.approx([1, 0, -1], abs=0.15)
    assert summarise([each.graded(fitted) for each in observed]).calibration_error < 0.04


def test_calibrate_changes_its_own_question_and_no_other(labels, engine):
    assert "cross-validated" in run_offhand("calibrate", *labels).stdout
    assert "not empty" in run_offhand("calibrate", *labels, status=2).stderr
    questions = SHELF | {"other": Noul("Is it sweet?")}
    with Engine(labels[-1]) as calibrated:
        after, before = calibrated.predict("kiwi", questions), engine.predict("kiwi", questions)
    assert after.model == "shelves"
    assert after.answers["other"] == before.answers["other"]
    assert after.answers["shelf"] != before.answers["shelf"]


def test_a_format_1_folder_opens_and_answers_as_it_did():
    recorded = json.loads((FIXTURE / "recorded.json").read_text())
    with Engine(FIXTURE) as stored:
        reply = stored.predict(recorded["state"], recorded["questions"])
    assert reply.model == "format-1"
    assert reply.answers["q"].noul == pytest.approx(recorded["noul"], abs=0.15)  # rounding differs between CPUs


def test_a_folder_from_a_later_release_is_refused(tmp_path):
    with pytest.raises(SetupError, match="format 2"):
        Engine(copy_of_base(tmp_path / "future", format=2))


@pytest.mark.slow
def test_tuning_learns_a_new_rule(labels):
    pytest.importorskip("torch")
    assert "held-out rows" in run_offhand("tune", *labels, "--epochs", "4").stdout
    with Engine(labels[-1]) as tuned:
        replies = tuned.predict_batch(["ripe apricot", "sliced salami"], SHELF)
    assert [reply.answers["shelf"].choice for reply in replies] == ["red", "blue"]
    assert sum(path.stat().st_size for path in labels[-1].iterdir()) < 8e6


@pytest.mark.slow
def test_any_nli_checkpoint_is_served_and_nothing_is_cut(tmp_path):
    pytest.importorskip("optimum")
    done = run_offhand(
        "export", "--from", "cross-encoder/nli-deberta-v3-small", "--name", "small", "-o", tmp_path / "m"
    )
    assert f"Keeping {read_manifest(tmp_path / 'm').cross_encoder.precision}" in done.stderr
    question = {"q": Choice("This is about", {"cooking": None, "football": None})}
    with Engine(tmp_path / "m") as engine:
        assert engine.predict("The striker scored twice in the match.", question).answers["q"].choice == "football"
        with pytest.raises(ContextTooLarge, match="at most 512"):
            engine.predict("goal " * 600, question)
