import pytest
from support import require


@pytest.fixture(scope="session")
def device():
    require("litert-gpu")
