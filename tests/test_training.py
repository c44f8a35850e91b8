from dataclasses import replace
from random import Random

import msgspec
import numpy as np
import pytest

from helpers import text_of
from offhand import Choice, Noul
from offhand.forward import Network as Served
from offhand.forward import Work
from offhand.labelled import Row, target
from offhand.layout import Example
from offhand.manifest import ADAPTER_FILE, read_manifest
from offhand.steps import finish
from offhand.store import find_model
from offhand.wire import parse_questions
from offhand_bench.quality import load_tasks
from offhand_bench.workloads import THREE
from offhand_export.build import read_arrays
from offhand_export.checkpoint import Checkpoint
from offhand_export.decision_packs import negations, read_packs
from offhand_export.graph import write_graph
from offhand_export.training.augment import Drill, augment
from offhand_export.training.recipe import read_recipe


@pytest.fixture(scope="module")
def checkpoint():
    pytest.importorskip("torch")
    return Checkpoint(read_manifest(find_model("base")).checkpoint)


def test_the_splits_share_no_pack():
    train, calibration, dev = (read_packs(split).keys() for split in ("train", "calibration", "dev"))
    assert len(train | calibration | dev) == len(train) + len(calibration) + len(dev)
    assert 0.08 < len(dev) / len(train) < 0.15


def test_augmented_rows_are_valid_requests_with_labels_that_fit():
    random = Random(0)
    for pack in read_packs("train").values():
        drill = augment(random.choice(pack), random)
        row = drill.row
        for key, question in parse_questions(row.questions).items():
            assert target(question, row.expected[key]).sum() == pytest.approx(1)
        for key, fallback in drill.fallbacks.items():
            assert fallback in row.questions[key].criteria.keys() - {row.expected[key]}
        assert all(row.expected[one] + row.expected[other] == pytest.approx(1) for one, other in drill.opposites)


def test_a_wide_choice_keeps_its_look_alikes_and_its_total_weight():
    names = ["track_parcel", "parcel_damaged", "weather", *(f"thing{number}" for number in range(60))]
    row = Row("Is the weather holding it up?", {"q": Choice(None, dict.fromkeys(names))}, {"q": "track_parcel"})
    for seed in range(5):
        drill = augment(row, Random(seed))
        kept = drill.row.questions["q"].criteria
        assert len(kept) < 12
        assert kept.keys() >= {*names[:3]}
        assert sum(drill.option_weights["q"]) == pytest.approx(len(names) + len(drill.fallbacks))


def test_no_negation_that_is_measured_is_trained_on():
    measured = {row.questions["q"].instructions for row in load_tasks("negation", None)["negation: reworded"]}
    assert len(measured) > 50
    assert not measured & {*negations(), *negations().values()}


@pytest.mark.parametrize("name", ["base", "large", "multilingual"])
def test_a_recipe_describes_its_model_and_calibrates_on_other_sets(name):
    recipe, manifest = read_recipe(find_model(name)), read_manifest(find_model(name))
    assert (recipe.id, recipe.checkpoint, recipe.multilingual) == (
        manifest.id,
        manifest.checkpoint,
        manifest.multilingual,
    )
    trained_on = {each for run in recipe.runs() for each in run.public_sets + run.prose_sets}
    assert not trained_on & {*recipe.calibration_sets}
    credits = (find_model(name).parent / "README.md").read_text()
    assert all(f"`{each}`" in credits for each in (*trained_on, *recipe.calibration_sets))


@pytest.mark.slow
def test_the_loss_wants_none_second_and_opposites_to_add_up(checkpoint, layout):
    import torch

    from offhand_export.training.lessons import Lesson

    def loss(drill, *logits):
        return float(Lesson.of(drill, layout).loss(torch.tensor(logits).float()))

    row = Row("", {"q": Choice("?", dict.fromkeys(["right", "wrong", "other"]))}, {"q": "right"})
    with_none = Drill(row, fallbacks={"q": "other"})
    assert loss(Drill(row), 20, 10, 0) < 0.01 < 1 < loss(with_none, 20, 10, 0)
    assert loss(with_none, 20, 0, 10) < 0.01 < 1 < loss(with_none, 10, 0, 20)
    assert loss(Drill(row, option_weights={"q": [1, 3, 3]}), 0, 0, 0) == pytest.approx(np.log(7))

    row = Row("", {"a": Noul("Wet?"), "b": Noul("Dry?")}, {"a": True, "b": False})
    paired = Drill(row, opposites=[("a", "b")])
    assert loss(paired, -1, 1) == pytest.approx(loss(Drill(row), -1, 1))
    assert loss(paired, 1, 1) > loss(Drill(row), 1, 1) + 0.1


@pytest.mark.slow
def test_a_window_that_stands_for_three_acts_as_three(checkpoint, layout):
    import torch

    from offhand_export.training.network import Dense, Network

    filler, last = (layout.example(text_of(size), THREE) for size in (20, 110))
    once, thrice = (Dense.of(Example(filler.windows * count + last.windows, last.questions)) for count in (1, 3))
    with torch.no_grad():
        alone, weighted, repeated = Network(checkpoint)([once, replace(once, copies=[3, 1]), thrice]).chunk(3)
    assert torch.allclose(weighted, repeated, atol=1e-3)
    assert not torch.allclose(alone, repeated, atol=1e-3)


@pytest.mark.slow
def test_with_no_adapter_and_a_full_mask_the_network_is_the_stock_model(checkpoint):
    transformers = pytest.importorskip("transformers")
    import torch

    from offhand_export.training.network import Dense, Network

    folder = checkpoint.tokenizer_file.parent
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(folder).float().eval()
    tokens = transformers.PreTrainedTokenizerFast(tokenizer_file=str(checkpoint.tokenizer_file))(
        text_of(400), "It is a story.", return_tensors="pt"
    ).input_ids
    positions = torch.arange(tokens.shape[1])
    distances = positions[:, None] - positions
    whole = Dense(tokens[0], distances, torch.ones_like(distances).bool(), [len(positions)], positions[:1])
    with torch.no_grad():
        entailment, other = stock(tokens).logits[0]
        assert float(Network(checkpoint)([whole])) == pytest.approx(float(entailment - other), abs=1e-3)


@pytest.mark.slow
def test_the_served_graph_is_the_training_network(checkpoint, layout, tmp_path):
    import torch

    from offhand_export.training.network import Dense, Network

    adapter = read_arrays(find_model("base"), ADAPTER_FILE, read_manifest(find_model("base")))
    write_graph(tmp_path, checkpoint, adapter, None)
    examples = [
        layout.example(text_of(560), THREE),
        layout.example(
            "", {"many": Choice("Which?", dict.fromkeys(text_of(70).split())), "two": Noul("?", {"false": "No"})}
        ),
        layout.example("Hi", {"long": Choice(text_of(280, 1), {"a": text_of(280, 2), "b": None})}),
    ]
    served = finish(Served(tmp_path).forward([Work(example) for example in examples]))
    with torch.no_grad():
        trained = Network(checkpoint, adapter)([Dense.of(example) for example in examples])
    assert np.concatenate([logits for request in served for logits in request]) == pytest.approx(
        trained.numpy(), abs=1e-3
    )


@pytest.mark.slow
def test_int8_products_give_nearly_the_same_gradient_and_are_put_back(checkpoint, layout):
    import torch

    from offhand_export.training.int8_products import products_in_int8
    from offhand_export.training.lessons import Lesson, total_loss
    from offhand_export.training.network import Network

    network = Network(checkpoint)
    network.freeze(6)
    labels = {"urgent": False, "team": "sales", "frustration": 0}
    sample, lesson = (Lesson.of(Drill(Row(text_of(40, seed), THREE, labels)), layout) for seed in range(2))

    def gradient():
        parts = torch.autograd.grad(total_loss(network, [lesson]), network.learning_parameters())
        return torch.cat([part.flatten() for part in parts])

    exact = gradient()
    with products_in_int8(network, [sample]):
        rounded = gradient()
    assert not torch.equal(exact, rounded)
    assert torch.cosine_similarity(exact, rounded, 0) > 0.95
    assert torch.equal(exact, gradient())


@pytest.mark.slow
def test_a_resumed_run_ends_where_an_unbroken_one_does(checkpoint, tmp_path, monkeypatch):
    from offhand_export.training import run

    (tmp_path / "prose.jsonl").write_bytes(msgspec.json.encode(Row(text_of(600), {}, {})))
    recipe = msgspec.structs.replace(
        read_recipe(find_model("base")),
        steps=3,
        then=[{"steps": 1, "frozen_layers": 10, "int8": True, "kept": 0.5}],
        batch_tokens=1,
        max_example_tokens=120,
        frozen_layers=11,
        public_sets=[],
        prose_sets=["prose"],
        haystack_share=0.5,
    )
    unbroken = run.train(recipe, [tmp_path], tmp_path / "a", 2).adapter()
    save = run._save
    monkeypatch.setattr(run, "CHECKPOINT_EVERY_STEPS", 2)
    monkeypatch.setattr(run, "_save", lambda *arguments: (save(*arguments), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        run.train(recipe, [tmp_path], tmp_path / "b", 2)
    monkeypatch.undo()
    resumed = run.train(recipe, [tmp_path], tmp_path / "b", 2).adapter()
    assert unbroken
    assert all(np.allclose(resumed[name], array, atol=1e-6) for name, array in unbroken.items())
