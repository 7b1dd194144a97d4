"""Compiled templates are kept between commands, and never change what is rendered."""

import errno
import tempfile

import jinja2
import pytest

from auditor.report.pages import environment


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_shipped_template_is_compiled_once(temporary, monkeypatch):
    first = environment().get_template("report.css").render()
    monkeypatch.delattr(jinja2.Environment, "compile")
    assert environment().get_template("report.css").render() == first


def test_a_users_template_wins_over_a_cached_one_and_is_not_kept(temporary, tmp_path):
    environment().get_template("report.css")
    (tmp_path / "report.css").write_text("confidential")
    assert environment(tmp_path).get_template("report.css").render() == "confidential"
    [kept] = temporary.rglob("*.cache")
    assert b"confidential" not in kept.read_bytes()


def test_templates_render_without_a_temporary_folder(temporary):
    temporary.rmdir()
    assert "html" in environment().get_template("report.css").render()


def test_templates_render_when_the_disk_is_full(temporary, monkeypatch):
    def full(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "NamedTemporaryFile", full)
    assert "html" in environment().get_template("report.css").render()
