"""Any model or spec either loads or is refused with our own error, within a cap on time and memory.

PUSHFORWARD_FUZZ_EXAMPLES sets the number of examples for each reader.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXAMPLES = int(os.environ.get("PUSHFORWARD_FUZZ_EXAMPLES", "250"))
SECONDS = 120 + EXAMPLES // 10
EXTRA_BYTES = 3 * 2**30


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with an address-space limit")
def test_damaged_models_and_specs_load_or_are_refused():
    # A process of its own takes the caps, and shows a crash in native code as a failure.
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.fuzzing.test_readers_under_caps"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode == 0, done.stderr[-5000:]


def fuzz(loads, sources):
    from hypothesis import HealthCheck, given, settings

    outcomes = []

    @settings(max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(sources)
    def check(source):
        outcomes.append(loads(Path(folder), source))

    with tempfile.TemporaryDirectory() as folder:
        check()
    print(f"{loads.__module__}: {sum(outcomes)} of {len(outcomes)} loaded")
    assert any(outcomes), "every example was too damaged to reach far into the reader"


if __name__ == "__main__":
    import resource

    import torch

    from tests.fuzzing import onnx_files, specs

    torch.set_num_threads(1)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + EXTRA_BYTES,) * 2)
    fuzz(specs.loads_or_is_refused, specs.sources())
    fuzz(onnx_files.loads_or_is_refused, onnx_files.files())
