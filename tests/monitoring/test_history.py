"""Histories, signatures and their verification, with edits, crashes and full disks."""

import datetime
import hashlib
import itertools
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.commands import python
from support.pages import HOSTILE, program, text_of
from support.reviews import (
    CONCEPT,
    STORED,
    concept,
    fake_record,
    files,
    on,
    sealed,
    waiver,
    write_batch,
    write_config,
)

from auditor import AuditRecord, History, InputError, purge_annexes, sign, verify
from auditor.monitoring import reviewing
from auditor.record.annex import Annex
from auditor.record.policy import Presentation
from auditor.record.trail import Promotion, Review, Signature
from auditor.report.pdf import available
from auditor.store import atomic
from auditor.store.locks import locked
from auditor.store.manifest import file_sha256
from auditor.store.results import save_explanation

SIGNER = {"name": "Ada Okafor", "role": "Risk lead", "decision": "Approved"}
FLAGS = [word for key, value in SIGNER.items() for word in (f"--{key}", value)]


def audit(effect=0.0, **fields):
    record = fake_record([concept(effect)], **fields)
    record._annex = Annex()
    return record


@pytest.fixture
def history(tmp_path, no_pdf):
    """Three runs. The first is the baseline, and the second is signed."""
    history = History(tmp_path / "history")
    history.add(audit())
    history.promote(name="Ada Okafor")
    history.add(audit(0.01))
    sign(history.runs[1], **SIGNER)
    history.add(audit(0.02))
    return history


def edit(path, rehash=False):
    path.write_bytes(path.read_bytes() + b" ")
    if rehash:
        update_manifest(path)


def update_manifest(path):
    manifest = json.loads(path.with_name("manifest.json").read_bytes())
    manifest["sha256"][path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    path.with_name("manifest.json").write_text(json.dumps(manifest))


def paths_with_problems(folder, **options):
    return {problem.path for problem in verify(folder, **options).problems}


def test_any_file_that_is_edited_or_deleted_is_named(history):
    assert verify(history.folder).intact
    for path, data in files(history.folder).items():
        path.write_bytes(data[:-2] + b"?" + data[-1:])
        assert path in paths_with_problems(history.folder)
        path.unlink()
        assert (path in paths_with_problems(history.folder)) == (path.stem != "annex")
        path.write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("run", [0, 1, 2])
@pytest.mark.parametrize("harm", ["rehash", "delete"])
def test_the_chain_shows_a_rewritten_or_deleted_run_even_after_later_ones(history, cli, run, harm):
    folder = history.runs[run]
    if harm == "rehash":
        edit(folder / "audit.json", rehash=True)
    else:
        shutil.rmtree(folder)
    culprit = folder / "manifest.json" if harm == "rehash" else folder
    assert culprit in paths_with_problems(history.folder)
    history.add(audit())
    status, printed = cli("verify", history.runs[-1])
    assert (status, f"FAILED: {culprit} " in printed) == (5, True)


def test_a_run_is_verified_with_what_came_before_it_and_not_after(history, tmp_path):
    edit(history.runs[2] / "report.html")
    assert [verify(run).intact for run in history.runs] == [True, True, False]
    assert [len(verify(run).signatures) for run in history.runs] == [0, 1, 0]
    assert not verify(shutil.copytree(history.runs[1], tmp_path / "copy")).intact
    slipped_in = history.folder / "0003-2020-01-01-review"
    shutil.copytree(history.runs[0], slipped_in)
    assert slipped_in in paths_with_problems(history.folder)


def test_harm_to_later_runs_does_not_fail_an_earlier_one(history):
    first, signed, last = history.runs
    edit(signed / "audit.json")
    shutil.rmtree(last)
    assert (verify(first).intact, verify(signed).intact) == (True, False)


def test_a_signature_pins_the_entries_before_it(history):
    edit(history.runs[0] / "report.html", rehash=True)
    entries = sorted(history.folder.glob("0*"))
    for entry, following in zip(entries, [*entries[1:], None], strict=True):
        path = following / "manifest.json" if following else history.folder / "head.json"
        link = {"name": entry.name, "sha256": file_sha256(entry / "manifest.json")}
        key = "previous" if following else "last"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {key: link}))
    assert paths_with_problems(history.folder) == set(history.folder.glob("*/signature.json"))


def test_only_a_hash_kept_elsewhere_shows_a_history_that_was_cut_short(history):
    kept, head = verify(history.folder).sha256, (history.folder / "head.json").read_bytes()
    history.add(audit())
    later = verify(history.folder, expect=kept)
    assert later.intact
    shutil.rmtree(history.runs[-1])
    (history.folder / "head.json").write_bytes(head)
    assert verify(history.folder).intact
    assert not verify(history.folder, expect=later.sha256).intact


@pytest.mark.parametrize("text", ["{", '{"format": 3}'])
def test_a_damaged_run_is_named_and_does_not_hide_the_others(history, text):
    first, second, third = history.runs
    (third / "audit.json").write_text(text)
    assert history.schedule().damaged == [third]
    review = history.add(audit())
    assert review.damaged == [f"{third.name}/audit.json has changed."]
    assert (review.baseline.old.name, review.last.old.name) == (first.name, second.name)
    assert (review.status, len(review.trends[0].points)) == ("clear", 3)
    assert third.name in text_of((history.runs[-1] / "report.html").read_text("utf-8"))[:1500]
    with pytest.raises(InputError, match="has changed"):
        history.promote(third.name, name="Ada")
    with pytest.raises(InputError, match="has changed"):
        sign(third, **SIGNER)
    sign(history.runs[-1], **SIGNER)


def test_a_run_from_a_later_release_gets_a_clear_message(history):
    with locked(history.folder):
        newer = dict.fromkeys(("audit.json", "review.json"), b'{"format": 3}')
        history._ledger.append(history._ledger.next_name("review"), newer)
    [message] = history.add(audit()).damaged
    assert message.endswith("audit.json has format 3. Upgrade concept-auditor to read it.")


@pytest.mark.parametrize("lost", ["run", "approval"])
def test_without_its_baseline_a_review_cannot_pass_until_another_is_approved(history, lost):
    history.promote(history.runs[1].name, name="Ada")
    shutil.rmtree(history.runs[1] if lost == "run" else max(history.folder.glob("*-baseline")))
    review = history.add(audit())
    assert (review.status, review.baseline) == ("inconclusive", None)
    assert ElementTree.parse(history.runs[-1] / "junit.xml").findall(".//error")
    history.promote(name="Ada")
    assert history.add(audit()).status == "clear"


def test_no_baseline_is_set_unasked_and_approving_one_waives_nothing(tmp_path, no_pdf):
    history = History(tmp_path)
    assert [history.add(audit(0.5)).baseline for _ in range(2)] == [None, None]
    history.promote(name="Ada")
    review = history.add(audit(0.5))
    assert (review.baseline.findings[0].status, review.status) == ("continuing", "flagged")
    elsewhere = fake_record([concept(0.0, id="T-1")])
    assert (elsewhere.status, history.add(elsewhere).status) == ("clear", "inconclusive")


@pytest.mark.parametrize("way_out", ["measure", "promote"])
def test_a_flag_that_drops_out_of_sight_counts_however_often_one_runs(tmp_path, no_pdf, way_out):
    history, elsewhere = History(tmp_path), concept(0.0, id="T-1")
    history.add(audit(0.5))
    assert [history.add(fake_record([elsewhere])).status for _ in range(3)] == ["inconclusive"] * 3
    if way_out == "promote":
        history.promote(name="Ada")
    rows = [elsewhere, concept(0.0)] if way_out == "measure" else [elsewhere]
    assert history.add(fake_record(rows)).status == "clear"


def test_measuring_one_lost_flag_does_not_clear_another(tmp_path, no_pdf):
    history, other, third = History(tmp_path), {"id": "T-1"}, concept(0.0, id="T-2")
    for rows in ([concept(0.5)], [concept(0.5, **other)], [third]):
        history.add(fake_record(rows))
    assert history.add(fake_record([concept(0.0), third])).status == "inconclusive"
    assert history.add(fake_record([concept(0.0), concept(0.0, **other), third])).status == "clear"


def test_a_damaged_head_is_not_mended_by_a_promotion_or_a_signature(history):
    (history.folder / "head.json").write_text("{")
    with pytest.raises(InputError, match=r"head\.json"):
        history.promote(name="Ada")
    with pytest.raises(InputError, match=r"head\.json"):
        sign(history.runs[0], **SIGNER)


def test_a_run_whose_review_is_damaged_does_not_meet_the_schedule(history):
    edit(history.runs[-1] / "review.json")
    assert history.schedule().damaged == history.runs[-1:]


def test_a_review_that_the_manifest_does_not_vouch_for_is_not_rendered(history, cli):
    audit().save("lone")
    shutil.copy(history.runs[-1] / "review.json", "lone")
    assert cli("render", "lone")[0] == 0
    assert "Since the baseline" not in Path("lone/report.html").read_text("utf-8")
    history.export(history.runs[-1].name, Path("public"))
    status, printed = cli("render", "public")
    assert (status, "is an export" in printed) == (2, True)


def test_reports_of_an_edited_record_do_not_verify_once_it_is_put_back(no_pdf, cli):
    audit(0.5).save("audit")
    record, report = (Path("audit", name).read_bytes() for name in ("audit.json", "report.html"))
    Path("audit/audit.json").write_bytes(record.replace(b'"flagged"', b'"clear"'))
    assert cli("render", "audit")[0] == 0
    Path("audit/audit.json").write_bytes(record)
    assert Path("audit/report.html") in paths_with_problems("audit")
    assert [path.read_bytes() for path in Path("audit").glob("earlier/*/report.html")] == [report]


def test_a_long_history_is_thinned_but_keeps_its_baseline(history, monkeypatch):
    monkeypatch.setattr(reviewing, "RECENT_RUNS", 3)
    monkeypatch.setattr(reviewing, "OLDER_RUNS", 2)
    history.promote(history.runs[1].name, name="Ada")
    review = [history.add(audit()) for _ in range(6)][-1]
    assert [run.name for run in review.runs] == [history.runs[i].name for i in (0, 1, 3, 6, 7, 8)]
    assert "6 of the 9 runs" in (history.runs[-1] / "report.html").read_text("utf-8")


def test_nothing_else_writes_into_a_run(history, cli):
    run, before = history.runs[0], files(history.runs[0])
    for folder in (run, history.folder):
        with pytest.raises(InputError, match="history"):
            audit().save(folder)
        with pytest.raises(InputError, match="history"):
            history.export(run.name, folder)
    assert cli("sign", run, *FLAGS)[0] == cli("render", run)[0] == 0
    assert "SIGNED" in (history.folder / "rendered" / run.name / "report.html").read_text("utf-8")
    assert files(run) == before
    assert cli("demo", "--out", history.folder)[0] == 2
    assert not (history.folder / "inputs").exists()
    assert cli("promote", run, "--name", " ")[0] == 2
    assert cli("verify", ".")[0] == 2


def test_signing_a_history_signs_its_latest_run_and_never_an_earlier_one(history, cli):
    latest = history.runs[-1]
    status, printed = cli("sign", history.folder, *FLAGS)
    assert (status, latest.name in printed) == (0, True)
    sign(history.folder, **SIGNER)
    assert [signature.run for signature in verify(latest).signatures] == [latest.name] * 2
    history.add(audit())
    shutil.rmtree(history.runs[-1])
    with pytest.raises(InputError, match="is missing"):
        sign(history.folder, **SIGNER)


def test_an_export_shows_no_face_and_overwrites_no_audit(history, tmp_path):
    stored = AuditRecord.load(STORED).attribution.model_copy(update={"in_report": True})
    exported = {path.name for path in history.export(history.runs[0].name, tmp_path / "public")}
    assert {"report.html", "junit.xml", "summary.md", "review.json"} <= exported
    history.export(
        history.add(sealed(audit().model_copy(update={"attribution": stored}))).run,
        tmp_path / "public",
    )
    assert {path.name for path in (tmp_path / "public").iterdir()} == exported - {"report.html"}
    audit().save(tmp_path / "audit")
    with pytest.raises(InputError, match="holds audits"):
        history.export(history.runs[0].name, tmp_path / "audit")


@pytest.mark.slow
def test_a_full_disk_at_any_write_loses_nothing_and_leaves_nothing(history, monkeypatch):
    real = atomic.write_file
    for failing in itertools.count():
        before, calls = files(history.folder), itertools.count()

        def write(path, data, private=False, calls=calls, failing=failing):
            if next(calls) == failing:
                real(path, data[: len(data) // 2], private)
                raise OSError(28, "No space left on device")
            real(path, data, private)

        monkeypatch.setattr(atomic, "write_file", write)
        try:
            history.add(audit())
        except OSError:
            for kept in history.folder.glob("unrendered/*"):  # the record, whole
                assert verify(kept).intact
                shutil.rmtree(kept)
            assert files(history.folder) == before
        else:
            break
    assert failing > 10
    assert (len(history.runs), verify(history.folder).intact) == (4, True)


KILLED = """
import functools, itertools, os, signal, sys
sys.modules["torch"] = None
import auditor
from auditor.record.annex import Annex
from auditor.report import pages, pdf
from auditor.monitoring import reviewing, signing

pdf.available, pages.environment = lambda: False, functools.cache(pages.environment)
history = auditor.History(sys.argv[1])
record = auditor.AuditRecord.load(history.runs[0])
record._annex = Annex()
acts = {
    "review": lambda: history.add(record),
    "sign": lambda: auditor.sign(sys.argv[2], name="A", role="B", decision="C"),
}
for name, act in acts.items():
    act()  # so that each child finds its templates compiled
    for step in itertools.count():
        if not (child := os.fork()):
            calls = itertools.count()
            def hook(event, args):
                if event in ("os.rename", "os.mkdir", "os.utime") and next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
            sys.addaudithook(hook)
            act()
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        for folder in sys.argv[1:]:
            assert not auditor.verify(folder).problems, auditor.verify(folder).problems
        if not status:
            print(name, step)
            break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_everything_intact_and_no_lock(history, tmp_path):
    audit().save(tmp_path / "lone")
    before = {path: data for run in history.runs for path, data in files(run).items()}
    done = python("-c", KILLED, history.folder, tmp_path / "lone")
    assert done.returncode == 0, done.stderr
    steps = dict(line.split() for line in done.stdout.splitlines())
    assert {name: int(count) > 8 for name, count in steps.items()} == {"review": True, "sign": True}
    assert all(path.read_bytes() == data for path, data in before.items())
    assert not list(history.folder.glob(".*"))


@pytest.mark.slow
def test_reviews_and_saves_at_once_take_turns(history, tmp_path):
    records = [audit(i / 100) for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        reviews = list(pool.map(history.add, records))
        list(pool.map(lambda record: record.save(tmp_path / "one"), records))
    assert (len(history.runs), verify(history.folder).intact) == (9, True)
    assert len({review.last.old.name for review in reviews}) == 6
    saved = [tmp_path / "one", *(tmp_path / "one/earlier").iterdir()]
    assert all(verify(folder).intact for folder in saved)
    assert sorted(AuditRecord.load(f).tcav[0].effect for f in saved) == [i / 100 for i in range(6)]


def test_a_review_is_overdue_after_the_policy_s_days(tmp_path, no_pdf, cli):
    with on("2031-01-01T23:00"):
        History("history").add(audit(review_days=7))
    Path("audit.toml").write_text('[model]\nweights = "gone"\n[policy]\nreview_days = 8')
    with on("2031-01-09"):
        assert cli("review", "--history", "history", "--check")[0] == 5
        assert cli("review", "audit.toml", "--history", "history", "--check")[0] == 0


@pytest.mark.slow
def test_comparing_verifying_signing_and_the_check_need_no_model(history, tmp_path):
    code = "import sys; sys.modules.update(torch=None, pandas=None, weasyprint=None)\n"
    for args in (
        ["compare", *history.runs[:2], "--out", tmp_path / "out"],
        ["verify", history.folder],
        ["sign", history.runs[0], *FLAGS],
        ["review", "--history", history.folder, "--check"],
    ):
        done = python("-c", code + "import auditor.__main__", *args)
        assert done.returncode == 0, done.stderr


@pytest.fixture
def first_release(tmp_path):
    """A folder as release 0.1.0 wrote it, with its annex since deleted."""
    (folder := tmp_path / "audit").mkdir()
    shutil.copy(STORED, folder / "audit.json")
    (folder / "report.html").write_text("DRAFT")
    hashes = {path.name: hashlib.sha256(data).hexdigest() for path, data in files(folder).items()}
    (folder / "manifest.json").write_text(json.dumps({"sha256": hashes | {"annex.html": "0"}}))
    return folder


def test_signing_ends_the_draft_and_binds_the_record(first_release, no_pdf, cli):
    folder = first_release
    assert cli("verify", folder)[0] == 0
    with on("2031-01-05"):
        assert cli("sign", folder, *FLAGS, "--date", "2031-02-01")[0] == 2
        assert cli("sign", folder, *FLAGS, "--date", "2031-01-02")[0] == 0
        entry = sign(folder, name=HOSTILE[0], role="Counsel", decision="Noted")
    for _ in range(2):
        page = (folder / "report.html").read_text("utf-8")
        assert "DRAFT" not in page
        assert "<b>x" not in page
        assert "Ada Okafor, Risk lead Decision Approved Date 2 January 2031" in text_of(page)
        assert "Missing: a signature" not in page
        status, printed = cli("verify", folder)
        assert (status, "Intact: 1 audit, 2 signatures." in printed) == (0, True)
        assert cli("render", folder)[0] == 0
    assert (folder / "audit.json").read_bytes() == STORED.read_bytes()

    edit(folder / "audit.json", rehash=True)
    assert entry / "signature.json" in paths_with_problems(folder)
    cli("render", folder)
    assert "DRAFT" in (folder / "report.html").read_text("utf-8")
    shutil.rmtree(folder / "signatures")
    assert paths_with_problems(folder) == {entry}


@pytest.mark.pdf
@pytest.mark.slow
def test_page_one_holds_everything_at_once(history, monkeypatch):
    import pypdf

    long, groups = "A rather long name " * 20, {f"group {i}": (240, 400) for i in range(6)}
    history.add(fake_record([concept(0.0)], groups))
    history.promote(name=long)
    history.add(fake_record([concept(0.1)], groups))
    edit(history.runs[0] / "audit.json")
    groups |= dict.fromkeys(list(groups)[:3], (100, 400)) | {"group 5": (1, 3)}
    accepted = [waiver(concept(0).id, {"rank_gap": 8}), waiver("O-00000000", 0.5)]
    record = fake_record([concept(0.9)], groups, waivers=accepted, max_rank_gap=9)
    look = {"presentation": Presentation(paper="Letter", logo=None)}
    look["declared"] = record.declared.model_copy(update={"intended_use": long})
    history.add(sealed(record.model_copy(update=look)))
    monkeypatch.setattr("auditor.report.pdf.available", available)
    if not available():
        pytest.skip("needs Pango")
    entry = sign(history.runs[-1], name=long, role=long, decision=long)
    page = pypdf.PdfReader(entry / "report.pdf").pages[0].extract_text()
    for words in ("SIGNED", "Damaged", "Loosened", "other kinds"):
        assert words in " ".join(page.split())
    for topic in ("since the baseline", "waivers"):  # a crowded page only points to these
        assert topic in page.lower()


@pytest.mark.parametrize("kind", [Review, Promotion, Signature])
def test_stored_format_1_files_of_a_history_still_open_whole(kind):
    path = STORED.with_name(f"format-1-{kind.__name__.lower()}.json")
    stored = json.loads(path.read_bytes())
    assert kind.read(path).model_dump(mode="json", exclude_unset=True) == stored


def test_a_new_audit_in_the_folder_takes_no_signature_from_the_old(first_release, no_pdf):
    with on("2031-01-05"):
        sign(first_release, **SIGNER)
    audit().save(first_release)
    [kept] = (first_release / "earlier").iterdir()
    found = [verify(folder) for folder in (first_release, kept)]
    assert [(each.intact, len(each.signatures)) for each in found] == [(True, 0), (True, 1)]


def certificate(path, name):
    """A self-signed one, for 2031. Returns the PKCS #12 file and the PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import pkcs12

    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(name)
    year = datetime.datetime(2031, 1, 1), datetime.datetime(2032, 1, 1)
    made = x509.CertificateBuilder(subject, subject, key.public_key(), 1, *year)
    made = made.sign(key, hashes.SHA256())
    secret = serialization.BestAvailableEncryption(b"secret")
    path.write_bytes(pkcs12.serialize_key_and_certificates(None, key, made, None, secret))
    path.with_suffix(".pem").write_bytes(made.public_bytes(serialization.Encoding.PEM))
    return path, path.with_suffix(".pem")


@pytest.mark.program
@pytest.mark.slow
def test_a_certificate_signs_the_pdf_and_the_statement(first_release, pdf, cli, monkeypatch):
    pytest.importorskip("pyhanko")
    folder, (own, root) = first_release, certificate(Path("ada.p12"), "CN=Ada Okafor")
    assert "password is wrong" in cli("sign", folder, *FLAGS, "--certificate", own)[1]
    monkeypatch.setenv("AUDITOR_CERTIFICATE_PASSWORD", "secret")
    assert cli("verify", folder, "--trust", root)[0] == 5
    with on("2032-06-01"):
        assert "holds only from" in cli("sign", folder, *FLAGS, "--certificate", own)[1]
    with on("2031-06-01"):
        assert cli("sign", folder, *FLAGS, "--certificate", own)[0] == 0
    [entry] = folder.glob("signatures/*-signature")
    assert (folder / "report.pdf").read_bytes() == (entry / "report.pdf").read_bytes()
    assert "not checked for trust" in cli("verify", folder)[1]
    assert cli("verify", folder, "--trust", root)[0] == 0
    assert cli("verify", folder, "--trust", certificate(Path("x.p12"), "CN=Ada Okafor")[1])[0] == 5
    assert cli("verify", folder, "--trust", own)[0] == 2

    # Someone who mends every hash still cannot change the decision or the PDF.
    (folder / "report.pdf").write_bytes(b"another report")
    update_manifest(folder / "report.pdf")
    assert "is not the report that was signed" in cli("verify", folder, "--trust", root)[1]
    shutil.copy(entry / "report.pdf", folder)
    update_manifest(folder / "report.pdf")
    for name, old, new, problem in (
        ("signature.json", b"Approved", b"Rejected", "was signed for another statement"),
        ("report.pdf", b"%PDF-1.7", b"%PDF-1.6", "has changed since it was signed"),
    ):
        data = (entry / name).read_bytes()
        (entry / name).write_bytes(data.replace(old, new))
        update_manifest(entry / name)
        for path, key in (
            (entry.parent / "head.json", "last"),
            (folder / "manifest.json", "signature"),
        ):
            link = {"name": entry.name, "sha256": file_sha256(entry / "manifest.json")}
            path.write_text(json.dumps(json.loads(path.read_bytes()) | {key: link}))
        assert f"{entry / 'report.pdf'} {problem}" in cli("verify", folder)[1]
        (entry / name).write_bytes(data)
        update_manifest(entry / name)

    command = [program("verapdf"), "--flavour", "3a", "--format", "text", entry / "report.pdf"]
    assert "PASS" in subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_purge_deletes_old_annexes_and_nothing_else(tmp_path, no_pdf, cli):
    for name, day in (("old", "2031-01-01"), ("old", "2031-01-31T23:59"), ("new", "2031-02-01")):
        with on(day):
            audit().save(name)
    save_explanation(Path("old"), {"explain-annex.html": b"", "explain.html": b""})
    Path("old/.writing-x").mkdir()
    Path("old/.writing-x/annex.pdf.part").touch()
    Path("annex.html").write_text("a template")
    assert verify("old").intact
    before = set(files("."))
    assert cli("purge", "--annexes", ".")[0] == cli("purge", "--before", "2031-01-01")[0] == 2
    deleted = purge_annexes(".", datetime.date(2031, 2, 1))
    assert set(deleted) == before - set(files("."))
    assert set(deleted) == {path for path in before if "annex" in path.name and "old" in path.parts}
    assert len(deleted) == 4
    assert cli("render", "old")[0] == cli("verify", "old")[0] == 0
    for days, left in ((30, True), (29, False)):
        with on("2031-03-03"):
            cli("purge", "--annexes", ".", "--older-than", days)
        assert Path("new/annex.html").exists() == left


def test_an_explanation_has_its_own_date_and_leaves_with_its_audit(no_pdf, cli):
    with on("2031-01-01"):
        audit().save("audit")
    Path("audit/explain.json").write_text('{"created": "2031-03-01T00:00:00Z"}')
    Path("audit/explain-annex.html").touch()
    assert purge_annexes("audit", datetime.date(2031, 2, 1)) == [Path("audit/annex.html")]
    audit().save("audit")
    assert not list(Path("audit").glob("explain*"))
    [moved] = Path("audit").glob("earlier/*/explain-annex.html")
    assert moved in purge_annexes("audit", datetime.date(2031, 3, 2))


def test_a_flag_replaces_a_file_of_the_config_that_is_gone(tmp_path, no_pdf, cli):
    pack = write_batch(tmp_path / "pack", 20, 0)
    config = write_config(tmp_path, 0, tmp_path / "last-month.csv", pack)
    assert cli("review", config, "--history", "history")[0] == 2
    cli("review", config, "--history", "history", "--data", pack)
    assert len(History("history").runs) == 1


@pytest.mark.slow
def test_a_waived_finding_stays_flagged_and_stops_failing_a_plain_run(
    tmp_path, no_pdf, cli, caplog
):
    pack = write_batch(tmp_path / "pack", 200, 0)
    accepted = [waiver(CONCEPT, {"rate_gap": -0.2, "rank_gap": -20}), waiver("T-00000000", 2)]
    for gap, status, result in ((0.5, 0, "skipped"), (1.0, 3, "failure")):
        limits = [{"metric": "selection_rate"}]
        config = write_config(tmp_path, gap, pack, pack, waivers=accepted, limits=limits)
        assert cli("run", config)[0] == status
        assert AuditRecord.load("audit").verdict == "flagged"
        [case] = ElementTree.parse("audit/junit.xml").findall(".//testcase")
        assert [child.tag for child in case] == [result]
    assert "T-00000000: It matches no finding" in caplog.text
