from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and peers' outputs beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the ../shared folder of real data, which is not part of the repository")
    return folder
