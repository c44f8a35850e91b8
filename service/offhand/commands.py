"""The commands that answer questions, and what they share with the others."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from offhand import question_files
from offhand.errors import SetupError
from offhand.settings import BASE
from offhand.terminal import print_answers, print_table
from offhand.wire import Question

if TYPE_CHECKING:
    from offhand.client import Client
    from offhand.engine import Engine


def serve(flags: Namespace) -> None:
    from offhand.server import run
    from offhand.settings import read_settings

    run.serve(read_settings(flags))


def ask(flags: Namespace) -> None:
    questions = given_questions(flags)
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if flags.text == "-" else flags.text
        state = msgspec.json.decode(text) if flags.json_state else text
    except (UnicodeError, msgspec.DecodeError) as error:
        raise SetupError(f"cannot read the state: {error}") from None
    with open_answerer(flags) as answerer:
        response = answerer.predict(state, questions)
    if sys.stdout.isatty():
        print_answers(response)
    else:
        sys.stdout.buffer.write(msgspec.json.encode(response) + b"\n")


def batch(flags: Namespace) -> int:
    from offhand.batch.job import BatchJob
    from offhand.chunking import answer_in_chunks
    from offhand.tables import Table

    questions = given_questions(flags)
    assert questions, "the parser requires them"
    refuse_to_overwrite([flags.output], [flags.file, flags.questions])
    table = Table(flags.file, flags.encoding, [flags.column] if flags.column else [])
    job = BatchJob(table, flags.column, questions, flags.output, _answerer_identity(flags), flags.overwrite)
    if flags.ray:
        from offhand.batch.on_ray import answer_on_ray

        return job.run(lambda requests: answer_on_ray(requests, flags))
    with open_answerer(flags) as answerer:
        return job.run(lambda requests: answer_in_chunks(answerer.answer_each, requests))


def models(_: Namespace) -> None:
    from offhand.manifest import read_manifest
    from offhand.store import build_folder, shipped_models

    manifests = {name: read_manifest(folder) for name, folder in shipped_models().items()}
    rows = [
        [name, each.id, "yes" if build_folder(each).exists() else "no", each.description]
        for name, each in manifests.items()
    ]
    print_table(["name", "id", "built", "description"], rows)


def presets(flags: Namespace) -> None:
    if flags.name:
        question_files.preset_questions(flags.name)
        print((question_files.PRESETS_FOLDER / f"{flags.name}.yaml").read_text("utf-8"), end="")
    else:
        rows = [[name, ", ".join(questions), about] for name, (about, questions) in question_files.presets().items()]
        print_table(["name", "questions", "description"], rows)


def given_questions(flags: Namespace) -> dict[str, Question] | None:
    if flags.preset:
        return question_files.preset_questions(flags.preset)
    return question_files.read_questions(flags.questions) if flags.questions else None


def open_answerer(flags: Namespace, timeout_s: float | None = None) -> "Engine | Client":
    if flags.url:
        from offhand.client import DEFAULT_MODEL, DEFAULT_TIMEOUT_S, Client

        return Client(flags.url, model=flags.model or DEFAULT_MODEL, timeout_s=timeout_s or DEFAULT_TIMEOUT_S)
    from offhand.engine import Engine

    return Engine(flags.model or BASE, threads=flags.threads, cache_mb=0)  # a file's rows seldom share a state


def refuse_to_overwrite(outputs: Iterable[Path | None], inputs: list[Path | None]) -> None:
    for output in filter(None, outputs):
        if output.exists() and any(output.samefile(each) for each in filter(None, inputs)):
            raise SetupError(f"{output} is an input of this command; write to another file")
        if not output.parent.is_dir():
            raise SetupError(f"cannot write {output}: there is no folder {output.parent}")


def _answerer_identity(flags: Namespace) -> object:
    """A job that resumes must not go on with another model."""
    from offhand.manifest import read_manifest
    from offhand.store import find_model

    return [flags.url, flags.model] if flags.url else read_manifest(find_model(flags.model or BASE))
