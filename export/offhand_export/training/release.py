"""A shipped model from its recipe: train, measure the activations, build, and calibrate the int8 graph."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from random import Random

import torch

from offhand.cpus import usable_cpus
from offhand.engine import Engine
from offhand.layout import Layout
from offhand.manifest import Manifest, write_manifest
from offhand_export.calibrate import fit, observe
from offhand_export.decision_packs import read_packs
from offhand_export.training.augment import fewer_options
from offhand_export.training.mixture import read_public_set
from offhand_export.training.package import measure_activations, write_model_folder
from offhand_export.training.recipe import read_recipe
from offhand_export.training.run import train

ACTIVATION_ROWS = 40


def release(folder: Path, data_folders: Sequence[Path], work: Path) -> Manifest:
    recipe = read_recipe(folder)
    random = Random(recipe.seed)
    public = [
        random.sample(read_public_set(name, data_folders), 5 * recipe.calibration_cases)
        for name in recipe.calibration_sets
    ]
    network = train(recipe, data_folders, work, usable_cpus())

    torch.set_num_threads(usable_cpus())
    layout = Layout(network.checkpoint.tokenizer_file)
    rows = [
        fewer_options(random.choice(pack), random)
        for pack in random.sample(list(read_packs("train").values()), ACTIVATION_ROWS)
    ]
    activations = measure_activations(network, (layout.example(row.state, row.questions) for row in rows))
    manifest = Manifest(
        id=recipe.id,
        description=recipe.description,
        release_date=date.today().isoformat(),
        checkpoint=recipe.checkpoint,
        sha256={},
        multilingual=recipe.multilingual,
    )
    manifest = write_model_folder(folder, manifest, network, activations)

    packs = [
        random.sample(pack, min(len(pack), recipe.calibration_cases)) for pack in read_packs("calibration").values()
    ]
    with Engine(folder, cache_mb=0) as engine:
        manifest = fit(
            manifest, observe(engine, [row for task in (*packs, *public) for row in task]), per_question=False
        )
    write_manifest(folder, manifest)
    return manifest
