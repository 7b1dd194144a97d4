"""The commands, as a user runs them."""

import html
import json
import os
import socket
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import tomli_w
from support import effects, settings
from support.commands import contents, python

import auditor

MODEL = """
import os
from support import Merit, Reader

class Fragile(Reader):
    def forward(self, x):
        if os.environ.get("RANK") == "1" and len(x) == 8:
            os._exit(9)
        return super().forward(x)

biased, fair, fragile = Reader(5), Merit(0), Fragile(5)
"""


@pytest.fixture
def config(two_groups, tmp_path, no_pdf):
    (tmp_path / "model.py").write_text(MODEL)
    data = settings(two_groups, model={"source": "python:model.py:biased"})
    (tmp_path / "audit.toml").write_text(tomli_w.dumps(data))
    return tmp_path / "audit.toml"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "limit", "status"), [("fair", 600, 0), ("biased", 600, 3), ("fair", 50, 4)]
)
def test_the_exit_status_is_the_verdict(cli, config, many_people, model, limit, status):
    flags = ["--model", f"python:model.py:{model}", "--pack", f"tone={many_people}"]
    assert cli("run", config, *flags, "--limit", limit)[0] == status


@pytest.mark.slow
def test_each_blocker_is_in_the_terminal_on_page_one_and_in_junit(cli, config, many_people):
    Path("model.py").write_text(MODEL + "fair.register_forward_hook(lambda m, x, z: z / 100)")
    flags = ["--model", "python:model.py:fair", "--pack", f"tone={many_people}"]
    status, printed = cli("run", config, *flags)
    [blocker] = auditor.AuditRecord.load("audit").blockers
    page_one = html.unescape(Path("audit/report.html").read_text("utf-8").partition("<nav")[0])
    [case] = ElementTree.parse("audit/junit.xml").findall(".//error[@type='blocked']")
    assert status == 4
    assert blocker.reason in page_one  # its step names settings, so it is later in the report
    for text in (
        printed,
        html.unescape(Path("audit/report.html").read_text("utf-8")),
        case.get("message"),
    ):
        assert blocker.reason in text
        assert blocker.step in text
    assert f"Next step: {blocker.step}" in printed
    assert "its accuracy is unchecked" in page_one


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--layer", "feature"], 'Choose from: "features"'),
        (["--target", "7"], 'no class "7"'),
        (["--pack", "gendre"], '"gender"'),
        (["--pack", "tone=nowhere"], "does not exist"),
        (["--source", "."], "shipped packs"),
        (["--out", "model.py/out"], "Cannot write"),
        (["--group", "tone"], "data.path"),
    ],
)
def test_bad_input_exits_2_before_any_photo_is_read(cli, config, args, message):
    status, printed = cli("run", config, *args)
    assert status == 2
    assert message in printed
    assert "Checking images" not in printed
    assert not Path("audit").exists()


@pytest.mark.slow
def test_an_earlier_audit_survives_failure_interruption_and_success(cli, config, monkeypatch):
    cli("run", config)
    before = contents(Path("audit"))
    for failure, status in ((KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)):

        def fail(_, failure=failure):
            raise failure

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail)
            assert cli("run", config, "--seed", "1")[0] == status
            assert cli("run", config, "--out", "fresh")[0] == status
        assert contents(Path("audit")) == before
        assert not list(Path("fresh").iterdir())
    cli("run", config, "--seed", "1")
    [kept] = Path("audit/earlier").iterdir()
    assert contents(kept) == before
    assert auditor.AuditRecord.load("audit").run.seed == 1


@pytest.mark.slow
def test_render_gives_the_same_report_without_torch(cli, config):
    cli("run", config)
    before = contents(Path("audit"))
    Path("audit/report.html").unlink()
    code = "import sys; sys.modules['torch'] = sys.modules['weasyprint'] = None\n"
    code += "from auditor.cli import main; main()"
    done = python("-c", code, "render", "audit")
    assert done.returncode == 0, done.stderr
    after = contents(Path("audit"))
    assert all(after[name] == before[name] for name in ("report.html", "audit.json", "annex.html"))


@pytest.mark.slow
def test_render_keeps_a_report_that_someone_has_changed(cli, config):
    cli("run", config, "--pack", "TONE")
    cli("render", "audit")
    assert not Path("audit/earlier").exists()
    Path("audit/model-card.md").write_text("edited")
    cli("render", "audit")
    assert [path.read_text() for path in Path("audit/earlier").glob("*/*")] == ["edited"]


def test_render_refuses_what_is_no_record(cli, tmp_path):
    assert "Cannot read" in cli("render", ".")[1]
    for text, message in {
        "{": "not valid JSON",
        "[]": "not an audit",
        '{"format": 99}': "Upgrade",
    }.items():
        (tmp_path / "audit.json").write_text(text)
        status, printed = cli("render", ".")
        assert (status, message in printed) == (2, True)


@pytest.mark.slow
def test_without_pango_the_user_is_told_first_and_still_gets_json_and_html(config, tmp_path):
    (tmp_path / "weasyprint.py").write_text("print('banner'); raise OSError('no pango')")
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from auditor.cli import main; main()"
    )
    done = python("-c", code, "run", config, "--out", tmp_path / "out")
    assert done.returncode == 3
    assert done.stderr.startswith("PDF reports need the Pango library")
    assert "banner" not in done.stdout
    assert {"audit.json", "report.html"} <= set(contents(tmp_path / "out"))


def test_help_and_config_errors_need_no_torch(tmp_path):
    (tmp_path / "bad.toml").write_text("[modle]")
    code = "import sys; sys.modules.update(torch=None, pandas=None); import auditor.__main__"
    assert python("-c", code, "--help").returncode == 0
    done = python("-c", code, "run", tmp_path / "bad.toml")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)


def test_init_never_overwrites(cli):
    assert cli("init")[0] == 0
    assert [pack.name for pack in auditor.AuditConfig.load("audit.toml").packs] == [
        "gender",
        "race",
    ]
    assert cli("init")[0] == 2


def test_layers_and_packs(cli, config, two_groups):
    assert "default" in next(
        line for line in cli("layers", config)[1].splitlines() if "features" in line
    )
    assert "skin_tone" in cli("packs", "list")[1]
    assert "CC BY 4.0" in cli("packs", "show", "race")[1]
    for what in (config, f"tone={two_groups}"):
        status, printed = cli("packs", "check", what)
        assert status == 0
        assert ["dim", "80", "80", "80"] in [line.split() for line in printed.splitlines()]


@pytest.mark.slow
def test_purge_empties_the_cache(cli, config):
    config.write_text(config.read_text().replace("cache = false", 'cache = "kept"'))
    cli("run", config)
    assert list(Path("kept").rglob("*.safetensors"))
    Path("model.py").unlink()
    assert cli("purge", config)[0] == 0
    assert not list(Path("kept").rglob("*.safetensors"))


@pytest.mark.slow
def test_the_schemas_accept_what_the_tool_reads_and_writes(cli, config, two_groups):
    cli("run", config, "--data", two_groups, "--group", "tone")
    record, schema = (
        json.loads(Path("audit/audit.json").read_text()),
        json.loads(cli("schema", "record")[1]),
    )
    jsonschema.validate(record, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(record | {"verdict": "fine"}, schema)
    jsonschema.validate(record["config"], json.loads(cli("schema", "config")[1]))


def torchrun(*args):
    """Run an audit on two ranks, in the test's own folder, which the `cli` fixture enters."""
    # `python -m` imports this in place of WeasyPrint. PDFs are slow, and are tested elsewhere.
    Path("weasyprint.py").write_text("raise ImportError")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    return python("-m", "torch.distributed.run", *launch, "-m", "auditor", "run", *args)


@pytest.mark.slow
def test_two_ranks_with_uneven_shares_give_one_report_with_the_same_numbers(
    cli, config, two_groups
):
    args = [config, "--limit", 151, "--data", two_groups, "--group", "tone", "--samples", 2]
    cli("run", *args, "--out", "one")
    done = torchrun(*args, "--out", "two")
    assert (done.returncode, "exitcode  : 3" in done.stderr) == (1, True), done.stderr
    assert done.stdout.count("Verdict: flagged") == 1
    one, two = auditor.AuditRecord.load("one"), auditor.AuditRecord.load("two")
    assert (one.tcav[0].n_group + one.tcav[0].n_versus) % 2 == 1
    assert effects(two) == pytest.approx(effects(one), abs=1e-6)
    assert [(f.p, f.score) for f in two.tcav] == [(f.p, f.score) for f in one.tcav]
    assert (two.outcomes, two.packs) == (one.outcomes, one.packs)


@pytest.mark.slow
def test_a_pass_exits_0_under_torchrun(cli, config, many_people):
    done = torchrun(config, "--model", "python:model.py:fair", "--pack", f"tone={many_people}")
    assert (done.returncode, done.stdout.count("Verdict: clear")) == (0, 1), done.stderr


@pytest.mark.slow
def test_a_rank_that_dies_leaves_no_audit(cli, config):
    assert torchrun(config, "--model", "python:model.py:fragile").returncode == 1
    assert not Path("audit").exists()


def test_a_first_run_needs_no_config(cli, config, two_groups):
    model = [
        "run",
        "--model",
        "python:support:convnet",
        "--pack",
        f"tone={two_groups}",
        "--samples",
        0,
    ]
    status, printed = cli(*model)
    assert (status, "--size, --mean and --std" in printed) == (2, True)
    pixels = [
        "--size",
        "16x12",
        "--fit",
        "stretch",
        "--mean",
        "0.5,0.5,0.5",
        "--std",
        "0.2,0.2,0.2",
    ]
    assert cli(*model, *pixels, "--classes", "a, b,c,d", "--task", "multilabel")[0] in (3, 4)
    record = auditor.AuditRecord.load("audit")
    assert (record.model.input_shape, record.model.task) == ([3, 16, 12], "multilabel")
    assert record.config["model"]["classes"] == ["a", "b", "c", "d"]
