"""The commands that make models."""

from argparse import Namespace
from pathlib import Path

import msgspec

from offhand.commands import given_questions
from offhand.engine import Engine
from offhand.errors import SetupError
from offhand.label_files import read_labelled
from offhand.labelled import Row
from offhand.manifest import read_manifest, write_manifest
from offhand.scoring import Graded, grade, summarise
from offhand.store import find_model
from offhand.terminal import print_table
from offhand_export.agreement import CHECK_QUESTIONS
from offhand_export.build import build
from offhand_export.calibrate import MIN_LABELS, cross_validate, fit, observe
from offhand_export.model_folders import check_name, copy_files, derived, new_folder


def export(flags: Namespace) -> None:
    if flags.source:
        _export_from(flags)
        return
    if flags.name or flags.output:
        raise SetupError("--name and --output go with --from; other models are built under OFFHAND_HOME")
    folder = find_model(flags.model)
    if read_manifest(folder).cross_encoder:
        print(folder)  # it holds its own graph
    else:
        print(build(folder, force=flags.force or bool(flags.check), check_questions=flags.check or CHECK_QUESTIONS))


def calibrate(flags: Namespace) -> None:
    parent, rows = find_model(flags.model), _labelled_rows(flags)
    manifest = read_manifest(parent)
    with new_folder(flags.output) as folder, Engine(parent, cache_mb=0) as engine:
        observed = observe(engine, rows)
        fitted = fit(manifest, observed)
        if fitted == manifest:
            raise SetupError("no question, and no type of question, has the 20 labels that a fit needs")
        copy_files(parent, folder, manifest)
        write_manifest(folder, derived(fitted, flags.name, f"calibrated on {len(observed)} labels"))
    _compare([each.graded(manifest) for each in observed], cross_validate(manifest, observed), "cross-validated")
    print(f"Wrote {flags.output}. Serve it with: offhand serve --model {flags.output}")


def tune(flags: Namespace) -> int:
    from offhand_export.training import tune as tuning

    parent, (rows, held) = find_model(flags.model), tuning.hold_out(_labelled_rows(flags))
    manifest = read_manifest(parent)
    if manifest.cross_encoder:
        raise SetupError(f"{manifest.id} has no adapter to tune; it can only be calibrated")
    if not rows:
        raise SetupError(f"every row of {flags.file} has the same state")
    with new_folder(flags.output) as folder:
        before = _grade(parent, held)
        # Calibrations belong to the weights that they were fitted on.
        child = msgspec.structs.replace(derived(manifest, flags.name, f"tuned on {len(rows)} rows"), calibrations={})
        tuning.tune(parent, child, rows, flags.epochs, folder)
        after = _grade(folder, held)
    _compare(before, after, f"on {len(held)} held-out rows")
    mended = sum(new.right and not old.right for old, new in zip(before, after, strict=True))
    broken = sum(old.right and not new.right for old, new in zip(before, after, strict=True))
    print(f"Tuning mended {mended} held-out answers and broke {broken}. Wrote {flags.output}.")
    if mended <= broken:
        print(f"Tuning did not help. Keep {manifest.id}, or try more rows or `offhand calibrate`.")
        return 1
    if mended - broken < 2 * (mended + broken) ** 0.5:
        print("So few could be chance: confirm it with `offhand eval` on more rows.")
    print(f"Serve it with: offhand serve --model {flags.output}")
    return 0


def train(flags: Namespace) -> None:
    from offhand_export.training.release import release

    manifest = release(flags.folder, flags.data, flags.work)
    print(f"Wrote {manifest.id} to {flags.folder}")


def _export_from(flags: Namespace) -> None:
    from offhand_export.cross_encoder import export_cross_encoder

    name = flags.name or Path(flags.source).name
    check_name(name)
    with new_folder(flags.output or Path(name)) as folder:
        export_cross_encoder(flags.source, name, folder)
    print(flags.output or name)


def _labelled_rows(flags: Namespace) -> list[Row]:
    check_name(flags.name)
    rows = read_labelled(flags.file, given_questions(flags), flags.column, flags.encoding)
    if (count := sum(len(row.expected) for row in rows)) < MIN_LABELS:
        raise SetupError(f"{flags.file} has {count} labels; this needs at least {MIN_LABELS}")
    return rows


def _grade(folder: Path, rows: list[Row]) -> list[Graded]:
    with Engine(folder, cache_mb=0) as engine:
        return grade(engine.answer_each, rows, "Answering")


def _compare(before: list[Graded], after: list[Graded], how: str) -> None:
    summaries = {"before": summarise(before), "after": summarise(after)}
    rows = [[name, each.accuracy, each.calibration_error, each.brier] for name, each in summaries.items()]
    print_table([how, "accuracy", "calibration error", "Brier"], rows)
