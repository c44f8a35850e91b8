import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers import OFFLINE, copy_of_base, need, need_network_namespace, run_offhand, wait_until
from offhand_export.quantise import quantise_weights

# The largest products that int8 can make, through the operator that the graph uses.
WORST_CASE = """
import sys, numpy as np
from offhand.session import open_session
print(open_session(sys.argv[1], 1).run(None, {"x": np.full((4, 64), 255, np.uint8)})[0][0, 0])
"""


@given(arrays(np.float32, (3, 8), elements=st.floats(-8, 8, width=32)))
def test_no_pair_of_weights_can_saturate_16_bits(weight):
    rounded, scale = quantise_weights(weight)
    assert np.abs(rounded[0::2].astype(int) + rounded[1::2]).max() * 255 <= 2**15 - 1
    assert np.all(np.abs(rounded.T * scale[:, None] - weight) <= 0.51 * scale[:, None])


@pytest.mark.slow
def test_int8_is_exact_on_avx2_without_vnni(tmp_path):
    """valgrind presents such a CPU."""
    from onnx import helper

    from offhand_export.onnx_writer import Writer, model_of

    need("valgrind")
    weights, scales = quantise_weights(np.ones((16, 64), np.float32))
    op = Writer(None)
    product = op("MatMulIntegerToFloat", "x", weights, np.float32(1), scales, np.uint8(0))
    graph = op.root.graph([product], [helper.make_tensor_value_info("x", 2, None)])
    (tmp_path / "m.onnx").write_bytes(model_of(graph).SerializeToString())
    printed = subprocess.check_output(
        ["valgrind", "-q", "--tool=none", sys.executable, "-c", WORST_CASE, tmp_path / "m.onnx"]
    )
    assert float(printed) == pytest.approx(255 * float(weights[:, 0].sum()) * scales[0])


def test_a_built_model_starts_with_no_network(built):
    need_network_namespace()
    assert "urgent" in run_offhand("ask", "Hi", "--preset", "triage", wrapper=OFFLINE).stdout


def test_an_adapter_that_is_not_the_manifest_s_is_refused(tmp_path):
    folder = copy_of_base(tmp_path / "changed")
    (folder / "adapter.safetensors").write_bytes(b"")
    environment = os.environ | {"OFFHAND_HOME": str(tmp_path)}
    assert "checksum" in run_offhand("export", "--model", folder, status=2, env=environment).stderr


@pytest.mark.slow
def test_a_kill_and_two_builds_at_once_leave_one_whole_model(tmp_path):
    environment = os.environ | {"OFFHAND_HOME": str(tmp_path)}

    def start():
        return subprocess.Popen(
            [sys.executable, "-m", "offhand", "export"], env=environment, stderr=subprocess.PIPE, text=True
        )

    killed = start()
    wait_until(lambda: list(tmp_path.glob("built/*.partial/*/weights.bin")))
    killed.kill()
    killed.communicate()
    assert not [path for path in tmp_path.glob("built/*") if not path.suffix]
    rivals = [start(), start()]
    assert sum("Building" in rival.communicate()[1] for rival in rivals) == 1
    assert [rival.returncode for rival in rivals] == [0, 0]
    assert not list(tmp_path.glob("built/*.partial"))
    assert "urgent" in run_offhand("ask", "Hi", "--preset", "triage", env=environment).stdout
