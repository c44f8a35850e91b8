"""The keys and values of recent state windows. A window's depend on its own tokens alone, so they can be reused."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray


class StateCache:
    """Least recently used out. Keys carry the tenant, so that timing tells nobody what another has sent."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self._entries: OrderedDict[Hashable, NDArray[np.float32]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> NDArray[np.float32] | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, entry: NDArray[np.float32]) -> None:
        with self._lock:
            if self._entries.setdefault(key, entry) is entry:
                self.bytes += entry.nbytes
            while self.bytes > self.max_bytes:
                self.bytes -= self._entries.popitem(last=False)[1].nbytes
