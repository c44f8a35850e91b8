from random import Random

import msgspec
import numpy as np
import pytest

from helpers import text_of
from offhand import Choice, Noul
from offhand.forward import Network as Served
from offhand.forward import Work
from offhand.labelled import target
from offhand.manifest import ADAPTER_FILE, read_manifest
from offhand.steps import finish
from offhand.store import find_model
from offhand.wire import parse_questions
from offhand_bench.workloads import THREE
from offhand_export.build import read_arrays
from offhand_export.checkpoint import Checkpoint
from offhand_export.decision_packs import read_packs
from offhand_export.graph import write_graph
from offhand_export.training.augment import augment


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
        row = augment(random.choice(pack), random)
        for key, question in parse_questions(row.questions).items():
            assert target(question, row.expected[key]).sum() == pytest.approx(1)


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
def test_a_resumed_run_ends_where_an_unbroken_one_does(checkpoint, tmp_path, monkeypatch):
    from offhand_export.training import recipe as recipes

    changes = {"steps": 3, "batch_tokens": 1, "max_example_tokens": 120, "frozen_layers": 11, "public_sets": []}
    recipe = msgspec.structs.replace(recipes.read_recipe(find_model("base")), **changes)
    unbroken = recipes.train(recipe, [], tmp_path / "a", 2).adapter()
    save = recipes._save
    monkeypatch.setattr(recipes, "CHECKPOINT_EVERY_STEPS", 2)
    monkeypatch.setattr(recipes, "_save", lambda *arguments: (save(*arguments), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        recipes.train(recipe, [], tmp_path / "b", 2)
    monkeypatch.undo()
    resumed = recipes.train(recipe, [], tmp_path / "b", 2).adapter()
    assert unbroken
    assert all(np.allclose(resumed[name], array, atol=1e-6) for name, array in unbroken.items())
