"""The models that the operator configured: their names, and which of them are in memory."""

import re
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offhand.errors import InvalidRequest, ModelNotFound, SetupError
from offhand.hooks import Hooks
from offhand.language import is_english
from offhand.manifest import Manifest, read_manifest
from offhand.model import Model, read_seal
from offhand.packed_model import PackedModel
from offhand.row_model import RowModel
from offhand.state_cache import StateCache
from offhand.store import ensure_built, find_model, shipped_names
from offhand.wire import Request

MOVING_ALIASES = ("offhand-latest", "jev-latest", "jev-preview", "tachyone-latest")
AUTO = "offhand-auto"


@dataclass(frozen=True)
class Installed:
    manifest: Manifest
    built: Path

    @property
    def memory_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.built.iterdir())


class Registry:
    def __init__(
        self,
        models: Sequence[str | Path],
        aliases: Mapping[str, str],
        threads: int | None,
        cache: StateCache,
        max_bytes: float,
        hooks: Hooks,
    ) -> None:
        self._threads, self._cache, self._max_bytes, self._hooks = threads, cache, max_bytes, hooks
        self.installed: dict[str, Installed] = {}
        self.names: dict[str, str] = {}  # every name that a request may use, to an exact id
        self._loaded: OrderedDict[str, Model] = OrderedDict()
        self._recency_lock, self._loading_lock = threading.Lock(), threading.Lock()
        given = {str(name): self._install(find_model(name)) for name in models}
        self.default = next(iter(self.installed))
        self.names = dict.fromkeys(MOVING_ALIASES, self.default) | self.names
        for alias, target in aliases.items():
            if alias in self.installed or alias == AUTO or target not in (known := self.names | given):
                raise SetupError(
                    f"cannot make {alias} an alias of {target}; the models are {', '.join(self.installed)}"
                )
            self.names[alias] = known[target]
        room = max_bytes
        for model_id, installed in self.installed.items():
            room -= installed.memory_bytes
            if room >= 0 or model_id == self.default:
                self.get(model_id)

    def resolve(self, request: Request) -> str:
        if request.model == AUTO:
            return self._route(request)
        name = self.default if request.model is None else request.model
        if name not in self.names:
            shown = name[:100]
            remedy = f"map the name with --alias {shown}={self.default}"
            if name.startswith("offhand-") and name in shipped_names():
                remedy = f"serve it with --model {name}"
            raise ModelNotFound(
                f"Unknown model: {shown}. This server has {', '.join(self.installed)} and never answers with another "
                f"model than the one asked for; its operator can {remedy}"
            )
        return self.names[name]

    @property
    def all_loaded(self) -> bool:
        return len(self._loaded) == len(self.installed)

    def loaded(self, model_id: str) -> Model | None:
        with self._recency_lock:
            if model_id in self._loaded:
                self._loaded.move_to_end(model_id)
            return self._loaded.get(model_id)

    def get(self, model_id: str) -> Model:
        """Loads the model if need be. Requests for models in memory do not wait for that."""
        if model := self.loaded(model_id):
            return model
        with self._loading_lock:
            if model := self.loaded(model_id):
                return model
            self._make_room(self.installed[model_id].memory_bytes)
            model = self._load(self.installed[model_id])
            with self._recency_lock:
                self._loaded[model_id] = model
        self._hooks.fire("on_load", model_id)
        return model

    def _install(self, folder: Path) -> str:
        manifest = read_manifest(folder)
        if manifest.id in self.installed or manifest.id in (*MOVING_ALIASES, AUTO):
            raise SetupError(f"the id {manifest.id} of the model in {folder} is already taken")
        self.installed[manifest.id] = Installed(manifest, folder if manifest.cross_encoder else ensure_built(folder))
        self.names[manifest.id] = manifest.id
        if unversioned := re.fullmatch(r"(offhand-[a-z]+)-[\d.]+", manifest.id):
            self.names.setdefault(unversioned[1], manifest.id)
        return manifest.id

    def _route(self, request: Request) -> str:
        if request.route in self.names:
            return self.names[request.route]
        if request.route is None:
            english = is_english(request.state)
        elif re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", request.route):
            english = re.split("[-_]", request.route.lower())[0] in ("en", "eng")
        else:
            raise InvalidRequest(f"must be a language tag such as de, or one of {', '.join(self.installed)}", ["route"])
        fitting = (name for name, installed in self.installed.items() if installed.manifest.multilingual != english)
        return next(fitting, self.default)

    def _make_room(self, needed_bytes: int) -> None:
        """An evicted model leaves memory when its last admitted request is answered."""
        while True:
            with self._recency_lock:
                used_bytes = sum(self.installed[name].memory_bytes for name in self._loaded)
                if not self._loaded or used_bytes + needed_bytes <= self._max_bytes:
                    return
                evicted = self._loaded.popitem(last=False)[0]
            self._hooks.fire("on_evict", evicted)

    def _load(self, installed: Installed) -> Model:
        manifest, built = installed.manifest, installed.built
        seal = read_seal(built)
        model = (
            RowModel(manifest, manifest.cross_encoder, built, self._threads)
            if manifest.cross_encoder
            else PackedModel(manifest, built, self._threads, self._cache)
        )
        model.check_and_warm(seal)
        return model
