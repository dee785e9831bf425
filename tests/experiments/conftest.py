import os
from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def own_variables():
    """A sweep sets some for its workers."""
    with mock.patch.dict(os.environ):
        yield
