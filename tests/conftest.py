import os
from pathlib import Path

import pytest
import torch

os.environ.setdefault("MPLBACKEND", "Agg")
# The networks here are tiny, and the test workers already fill the cores.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets and models; tests that need them skip without."""
    folder = os.environ.get("PUSHFORWARD_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PUSHFORWARD_DATA does not name a folder")
    return Path(folder)
