import pytest

from tests.tooling.library.helpers import Models
from tooling.library import Library
from tracebuilder.runtime.errors import ModelUnavailable


@pytest.fixture
def models(monkeypatch):
    return Models().install(monkeypatch.setattr)


@pytest.fixture
def library(models, tmp_path):
    with Library(tmp_path / "library", create=True) as library:
        yield library


@pytest.fixture
def keywords_only(models):
    """The sentence encoder cannot embed a query, so a text search has only its keywords."""

    def unavailable(words):
        raise ModelUnavailable("The sentence encoder could not be downloaded.")

    models.sentences.embed_query = unavailable
