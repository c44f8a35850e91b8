"""The conditions that a figure was measured under, and memory while it is measured."""

import platform
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import psutil

from offhand import __version__
from offhand.cpus import usable_cpus

_NOTABLE_FLAGS = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")


def describe_hardware() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name, family = (re.search(rf"{field}\s*: (.*)", cpuinfo) for field in ("model name", "cpu family"))
    return {
        "cpu": (name[1] if name else platform.processor()) + (f", family {family[1]}" if family else ""),
        "features": [flag for flag in _NOTABLE_FLAGS if flag in cpuinfo.split()],
        "cores": usable_cpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "onnxruntime": version("onnxruntime"),
        "offhand": __version__,
    }


@contextmanager
def sampling(read: Callable[[], float] | None) -> Iterator[list[float]]:
    """Fills the list with readings, four a second, while the block runs."""
    readings: list[float] = []
    ended = threading.Event()

    def sample() -> None:
        with suppress(psutil.Error):  # the process has ended
            while read:
                readings.append(read())
                if ended.wait(0.25):
                    return

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        ended.set()
        thread.join()
