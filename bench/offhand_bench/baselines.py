"""Two other ways to serve this API, in process and in their fastest dynamic int8. Needs the extra `optimum`."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from offhand.manifest import read_manifest
from offhand.render import render_question, state_text
from offhand.row_model import RowModel, RowSession
from offhand.store import find_model, home
from offhand.wire import Request
from offhand_export.cross_encoder import export_cross_encoder, export_graphs
from offhand_export.model_folders import new_folder

ROW_PER_OPTION, ROW_PER_QUESTION = "row per option", "row per question"
MODERNBERT = "answerdotai/ModernBERT-base"
MODERNBERT_PAD_TOKEN = 50283

Baseline = Callable[[Request], object]


def load_baselines(threads: int | None) -> dict[str, list[Baseline]]:
    """Each baseline in all its forms. The benchmark uses whichever is fastest on a workload."""
    stock, modern = home() / "baselines" / "row-per-option", home() / "baselines" / "row-per-question"
    if not stock.exists():
        with new_folder(stock) as folder:
            export_cross_encoder(
                read_manifest(find_model("base")).checkpoint.repository, "stock", folder, timing_only=True
            )
    if not modern.exists():
        with tempfile.TemporaryDirectory(dir=modern.parent) as scratch:
            export_graphs(MODERNBERT, "feature-extraction", Path(scratch, "fp32"), Path(scratch, "int8"))
            Path(scratch, "int8").rename(modern)
    manifest = read_manifest(stock)
    assert manifest.cross_encoder
    session = RowSession(modern, MODERNBERT_PAD_TOKEN, threads)
    return {
        ROW_PER_OPTION: [RowModel(manifest, manifest.cross_encoder, stock, threads).logits],
        ROW_PER_QUESTION: [partial(_row_per_question, session, together) for together in (True, False)],
    }


def milliseconds(baseline: Baseline, request: Request) -> float:
    started = time.perf_counter()
    baseline(request)
    return (time.perf_counter() - started) * 1000


def _row_per_question(session: RowSession, together: bool, request: Request) -> None:
    """Timing only: the encoder has no trained head. One marker token stands before each option."""
    state, texts = state_text(request.state), map(render_question, request.questions.values())
    rows = [session.encode.pair(" | ".join(filter(None, [text.stem, *text.branches])), state) for text in texts]
    for batch in [rows] if together else ([row] for row in rows):
        session.run(batch)
