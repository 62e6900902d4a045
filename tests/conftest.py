import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """real_data("photos") is that folder of LOCKSTEP_REAL_DATA. Without the variable, it skips."""

    def find(name):
        root = os.environ.get("LOCKSTEP_REAL_DATA")
        if not root:
            pytest.skip(f"needs real data: set LOCKSTEP_REAL_DATA to a folder that holds {name}")
        assert (Path(root) / name).exists(), f"LOCKSTEP_REAL_DATA ({root}) lacks {name}"
        return Path(root).resolve() / name

    return find
