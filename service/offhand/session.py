"""ONNX Runtime sessions: no telemetry, no more threads than the container may use, no spinning when idle."""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads; its API switch can come too late

import onnxruntime

from offhand.cpus import usable_cpus

SPIN_US = 1000  # bridges the gap between two stages of a pass


def open_session(graph: Path, threads: int | None = None, keep_memory: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_cpus()
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = keep_memory
    options.enable_mem_pattern = False  # it keeps a plan for every input shape that it has seen
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(SPIN_US))
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    return onnxruntime.InferenceSession(
        str(graph),
        options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=["SkipLayerNormFusion"],  # slower than the two operators that it replaces
    )
