"""The shipped packs, on a made-up file with FairFace's schema, served from loopback."""

import hashlib
import io
import json
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from support import picture, write_table

from auditor.config import AuditConfig, PackConfig
from auditor.data import shipped
from auditor.data.packs import load_pack, load_packs
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.progress import Silent

# Not in FairFace's order, so that only names read from the schema give the right groups.
NAMES = {
    "age": ["20-29", "3-9", "more than 70", "10-19"],
    "gender": ["Female", "Male"],
    "race": ["White", "Black"],
}


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    rng, images = np.random.default_rng(0), []
    for _ in range(24):
        picture(rng).save(jpeg := io.BytesIO(), "JPEG")
        images.append({"bytes": jpeg.getvalue(), "path": None})
    i = np.arange(24)
    table = pa.table(
        {
            "image": images,
            "age": i % 4,
            "gender": (i < 8) * 1,
            "race": i // 12,
            "service_test": i > 3,
        }
    )
    features = {name: {"names": names, "_type": "ClassLabel"} for name, names in NAMES.items()}
    path = tmp_path_factory.mktemp("fairface") / "validation.parquet"
    pq.write_table(
        table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        ),
        path,
    )
    return path


def point_hub_at(monkeypatch, port, cache):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    endpoint = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(cache),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)


@pytest.fixture
def requests(parquet, monkeypatch, tmp_path):
    data, seen, dataset = parquet.read_bytes(), [], shipped.find_manifest("race").dataset

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append((self.command, self.path))
            self.send_response(200)
            self.send_header("X-Repo-Commit", dataset.revision)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        point_hub_at(monkeypatch, server.server_port, tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield seen
        server.shutdown()


class Listener(Silent):
    def __init__(self):
        self.messages = []

    def say(self, message):
        self.messages.append(message)


def test_the_first_use_downloads_the_pinned_file_once(parquet, requests, monkeypatch):
    real = shipped.find_manifest("gender")
    dataset = replace(real.dataset, sha256=hashlib.sha256(parquet.read_bytes()).hexdigest())
    monkeypatch.setattr(shipped, "read_manifests", lambda: [replace(real, dataset=dataset)])
    listener = Listener()
    for _ in range(2):
        pack = load_pack(PackConfig(name="gender"), 0, listener)
    assert listener.messages == [
        "Downloading FairFace once from Hugging Face: 63 MB, licence CC BY 4.0."
    ]
    path = f"/datasets/{dataset.repo}/resolve/{dataset.revision}/{dataset.file}"
    assert [where for verb, where in requests if verb == "GET" and "resolve" in where] == [path]
    assert pack.used.group.value_counts().to_dict() == {"Female": 8, "Male": 4}
    assert pack.used.stratum.nunique() == 4
    assert "SHA-256 checked" in pack.origin
    screen([pack], None, listener)
    assert set(pack.used.pixels) == {16 * 16}


def test_a_download_with_another_hash_is_refused(requests):
    with pytest.raises(InputError, match="does not have the pinned SHA-256"):
        load_pack(PackConfig(name="race"), 0, Silent())


def test_offline_the_message_says_how_to_use_a_local_copy(monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_hub_at(monkeypatch, closed.getsockname()[1], tmp_path)
        with pytest.raises(InputError, match=r"(?s)validation-00000.*--source FILE"):
            load_pack(PackConfig(name="race"), 0, Silent())


def test_a_local_parquet_file_or_its_folder(parquet):
    for source in (parquet, parquet.parent):
        pack = load_pack(PackConfig(name="race", source=source), 0, Silent())
        assert len(pack.used) == 12
        assert "not the pinned file" in pack.origin


@pytest.mark.parametrize("name", ["gender", "race", "skin_tone"])
def test_no_child_slips_in_when_a_spreadsheet_has_turned_ages_into_dates(tmp_path, name):
    ages = ["20-29", "more than 70", "9-Mar", "19-Oct", "Oct-19", "2019-10-01", "43739", "0-2", ""]
    (tmp_path / "val").mkdir()
    (tmp_path / "val" / "0.jpg").touch()
    rows = [
        {"file": f"val/{i}.jpg", "age": age, "gender": "FM"[i % 2], "race": "AB"[i % 2]}
        for i, age in enumerate(ages)
    ]
    write_table(tmp_path / "fairface_label_val.csv", rows)
    pack = load_pack(PackConfig(name=name, source=tmp_path), 0, Silent())
    assert pack.used.file.tolist() == ["val/0.jpg", "val/1.jpg"]


def test_each_pack_has_a_whole_data_card():
    assert [m.name for m in shipped.read_manifests()] == ["gender", "race", "skin_tone"]
    for manifest in shipped.read_manifests():
        assert list(manifest.card) == [
            "Source",
            "Licence",
            "How the labels were made",
            "Known limits",
        ]
    with pytest.raises(InputError, match='from: "gender"'):
        shipped.find_manifest("gendre")


def test_one_source_serves_every_shipped_pack(parquet):
    config = AuditConfig.parse({"packs": [{"name": "gender"}, {"name": "race", "source": parquet}]})
    assert [len(pack.used) for pack in load_packs(config.packs, config.run.seed, Silent())] == [
        12,
        12,
    ]
