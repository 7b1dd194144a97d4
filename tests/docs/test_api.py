"""The API page matches the docstrings, and every example in them runs."""

import doctest
import inspect
import runpy
import shutil
from pkgutil import resolve_name

import pytest
import tomli_w
from support import TESTS, settings, write_pack

import auditor

MAKER = runpy.run_path(str(TESTS.parent / "docs" / "make_api.py"))
NAMES = [name for names in MAKER["SECTIONS"].values() for name in names]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, two_groups):
    """The folder that the page's introduction describes, and the record of its audit."""
    folder = tmp_path_factory.mktemp("api")
    (folder / "biased.py").write_text("from support import Reader\n\nmodel = Reader(5)\n")
    for seed, name in enumerate(("january", "february")):
        write_pack(folder / name, {"any": (30, 0.5)}, seed)
    config = settings(two_groups, model={"source": "python:biased.py:model"})
    for name in ("audit.toml", "scans.toml"):
        (folder / name).write_text(tomli_w.dumps(config))
    (folder / "linear.py").write_text("from support.heads import linear\n\nmodel = linear(6)\n")
    config = settings(
        two_groups, model={"source": "python:linear.py:model"}, fix={"max_changed": 1}
    )
    (folder / "linear.toml").write_text(tomli_w.dumps(config))
    record = auditor.audit(folder / "audit.toml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("auditor.report.pdf.available", lambda: False)
        record.save(folder / "audit")
    return folder, record


def test_the_page_is_up_to_date():
    assert MAKER["PAGE"].read_text(encoding="utf-8") == MAKER["page"](), "Run docs/make_api.py"


def test_the_page_has_every_public_name():
    assert {f"auditor.{name}" for name in auditor.__all__} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_is_described(name):
    target = resolve_name(name)
    docstring = inspect.getdoc(target)
    terms = {term for line in docstring.splitlines() for term in line.split(", ")}
    parameters = inspect.signature(target).parameters if inspect.isroutine(target) else []
    assert {*parameters} - {"self"} <= terms


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_example_runs(name, prepared, tmp_path, monkeypatch, no_pdf):
    folder, record = prepared
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    docstring, names = inspect.getdoc(resolve_name(name)), {"auditor": auditor, "record": record}
    test = doctest.DocTestParser().get_doctest(docstring, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert attempted
    assert not failed
