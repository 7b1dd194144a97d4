import gc
import os
import sys
from functools import cache
from importlib import import_module

import pytest
import torch
from support import SHARED, write_pack
from support.reviews import write_batch

from auditor.cli import main
from auditor.data import images

# The hub's client overflows on a timeout of years, which some machines set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # the workers already take a core each
os.environ["AUDITOR_SECRET"] = "the same in every test"


def pytest_addoption(parser):
    parser.addoption("--simulate-gpu", action="store_true", help="for the tests in tests/gpu")


def pytest_configure(config):
    if config.getoption("--simulate-gpu"):
        import_module("support.simulated_gpu")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    cache_folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("AUDITOR_CACHE", str(cache_folder))
    # Where fixes are remembered.
    monkeypatch.setattr("auditor.store.fixes.user_data_path", lambda _: cache_folder)


@pytest.fixture(autouse=True)
def collector_restored():
    """A command changes the garbage collector for its process, which here is shared."""
    yield
    gc.unfreeze()
    gc.enable()


@pytest.fixture(scope="module")
def decoded_once():
    """For modules that audit the same thousands of tiny photos many times, and change none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(images.Photo, "open", cache(images.Photo.open))
        scan = cache(images.scan)
        patch.setattr(images, "scan", lambda photo, known=None: scan(photo))
        yield


@pytest.fixture(scope="session")
def shared():
    """Real photos, which are no part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the real photos in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def hub():
    if not os.environ.get("AUDITOR_TEST_HUB"):
        pytest.skip("set AUDITOR_TEST_HUB=1 to download models")


@pytest.fixture(scope="session")
def pdf():
    from auditor.report.pdf import available

    if not available():
        pytest.skip("needs Pango")


@pytest.fixture(scope="session")
def two_groups(tmp_path_factory):
    """A table of 80 dim and 80 bright images."""
    return write_pack(tmp_path_factory.mktemp("two"), {"dim": (80, 0.4), "bright": (80, 0.6)})


@pytest.fixture(scope="session")
def many_people(tmp_path_factory):
    """300 dim and 300 bright images, alike in green: enough to clear a model that reads only
    that."""
    return write_batch(tmp_path_factory.mktemp("many") / "pack", 300, 0)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def cli(*args):
        monkeypatch.setattr(sys, "argv", ["auditor", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        return stopped.value.code, printed.out + printed.err

    return cli


@pytest.fixture
def no_pdf(monkeypatch):
    """Printing is slow, and is tested elsewhere."""
    monkeypatch.setattr("auditor.report.pdf.available", lambda: False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "pdf" in item.fixturenames:
            item.add_marker("pdf")
