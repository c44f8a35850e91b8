"""Typed questions about a piece of state, answered with calibrated probabilities on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offhand.client import AsyncClient, Client
    from offhand.engine import Engine
    from offhand.errors import OffhandError
    from offhand.question_files import read_questions
    from offhand.wire import Choice, ChoiceAnswer, Noul, NoulAnswer, Response, Score, ScoreAnswer

__version__ = "0.2.0"
__all__ = [
    "AsyncClient", "Choice", "ChoiceAnswer", "Client", "Engine", "Noul", "NoulAnswer", "OffhandError", "Response",
    "Score", "ScoreAnswer", "read_questions",
]  # fmt: skip

_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Engine": "engine",
    "OffhandError": "errors",
    "read_questions": "question_files",
}


def __getattr__(name: str) -> Any:
    """Imports on first use: the client and `offhand --help` should not wait for ONNX Runtime."""
    if name not in __all__:
        raise AttributeError(f"module 'offhand' has no attribute {name!r}")
    return getattr(import_module(f"offhand.{_HOMES.get(name, 'wire')}"), name)
