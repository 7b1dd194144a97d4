"""The secret behind a record's replicates."""

import pytest
from support import Merit, run

from auditor import InputError
from auditor.store.secret import VARIABLE, pairing_secret


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    monkeypatch.setattr("auditor.store.secret.user_data_path", lambda name: tmp_path / name)
    return tmp_path / "concept-auditor"


def test_it_is_made_once_and_only_its_owner_can_read_it(home):
    first = pairing_secret()
    assert first == pairing_secret()
    assert (home / "secret").stat().st_mode & 0o077 == 0
    (home / "secret").unlink()
    assert pairing_secret() != first


def test_a_short_one_is_refused(monkeypatch):
    monkeypatch.setenv(VARIABLE, "1234")
    with pytest.raises(InputError, match="could be guessed"):
        pairing_secret()


@pytest.mark.slow
def test_replicates_depend_on_it_and_are_left_out_without_one(home, many_people, monkeypatch):
    home.write_text("a file, so that no secret can be saved under it")
    records = [run(Merit(1), many_people, tcav={"layers": []})]
    for secret in ("a" * 16, "b" * 16):
        monkeypatch.setenv(VARIABLE, secret)
        records.append(run(Merit(1), many_people, tcav={"layers": []}))
        assert secret not in records[-1].dump().decode()
    without, first, second = records
    assert not without.replicates
    assert first.replicates.keys() == second.replicates.keys()
    assert first.replicates != second.replicates
    assert without.tcav == first.tcav == second.tcav
