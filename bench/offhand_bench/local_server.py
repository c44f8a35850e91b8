"""An `offhand serve` process on a free loopback port, for as long as a `with` block lasts."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Self

import psutil

from offhand.errors import SetupError
from offhand.settings import MEGABYTE


class LocalServer:
    def __init__(self, *flags: str, environment: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> None:
        # The operator's own OFFHAND_* settings are for their server, not for this one.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("OFFHAND_") or name == "OFFHAND_HOME"
        }
        command = [*wrapper, sys.executable, "-m", "offhand", "serve", "--port", "0", *flags]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=inherited | dict(environment or {})
        )
        self.log: list[str] = []
        self.url = self.probe_url = ""
        self._settled = threading.Event()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        self._settled.wait()
        if not self.url:
            self.stop()
            raise SetupError(f"the server did not start: {''.join(self.log[-5:])}")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int:
        self.process.terminate()
        status = self.process.wait()
        self._reader.join()
        return status

    def memory_mb(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / MEGABYTE

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                self.log.append(line)
                if '"message":"ready"' in line:
                    fields = json.loads(line)
                    self.url, self.probe_url = fields["url"], fields.get("probe_url", "")
                    self._settled.set()
        self._settled.set()
