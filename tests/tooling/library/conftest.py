import pytest

from tests.tooling.library.helpers import Models
from tooling.library import Library


@pytest.fixture
def models(monkeypatch):
    return Models().install(monkeypatch.setattr)


@pytest.fixture
def library(models, tmp_path):
    with Library(tmp_path / "library", create=True) as library:
        yield library
