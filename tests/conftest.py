import pytest

from support.journal import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(str(tmp_path / "journal"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def warnings(caplog):
    """The messages that Wellhead has logged so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name.startswith("wellhead")]
