"""Callbacks into the operator's own code. A hook is any object or module with some of the `on_*` functions."""

import logging
from collections.abc import Iterable
from typing import Literal, get_args

from offhand.errors import SetupError

Event = Literal["on_predict_start", "on_predict_end", "on_route", "on_load", "on_evict", "on_error"]

logger = logging.getLogger("offhand")


class Hooks:
    def __init__(self, hooks: Iterable[object] = ()) -> None:
        self._hooks = list(hooks)
        for hook in self._hooks:
            if not any(hasattr(hook, event) for event in get_args(Event)):
                raise SetupError(f"the hook {hook!r} has none of {', '.join(get_args(Event))}")

    def __bool__(self) -> bool:
        return bool(self._hooks)

    def fire(self, event: Event, *arguments: object) -> None:
        for callback in filter(None, (getattr(hook, event, None) for hook in self._hooks)):
            try:
                callback(*arguments)
            except Exception as error:
                # The type alone: the message may hold a user's text.
                logger.warning("the hook %s raised %s", event, type(error).__name__)
                if event != "on_error":
                    self.fire("on_error", error)
