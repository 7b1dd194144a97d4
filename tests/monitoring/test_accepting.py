"""Accepting findings: the waivers that are written, and what happens to the config file."""

import datetime
import shutil
import tomllib
from pathlib import Path

import pytest
from support.reviews import OUTCOME, STORED, concept, fake_record, files, sealed

from auditor import AuditConfig, AuditRecord, History, InputError, accept
from auditor.config import read_toml
from auditor.record.base import id_as_spelt
from auditor.store import atomic, config_file

pytestmark = pytest.mark.usefixtures("no_pdf")

ID = concept(0).id
BIASED = {"dim": (120, 400), "bright": (240, 400)}
TERMS = {"reason": "A fix is due", "approver": "Ada", "expires": datetime.date(2099, 1, 1)}
OPTIONS = [word for key, value in TERMS.items() for word in (f"--{key}", value)]
CONFIG = Path("audit.toml")
COMMENTED = """\
# Café screener
[[packs]]
name   =   'gender'   # as shipped

[policy]
alpha = 0.05
# threshold = 0.5

# The second pack
[[packs]]
name = "age"
"""
OLDER = (
    f"finding = '{ID.upper()}'\nreason = 'Old'  # ticket 7\napprover = 'Bo'\nexpires = 2020-01-01\n"
)
OTHER = '{ finding = "O-00000000", reason = "r", approver = "a", expires = 2020-01-01, worst = 1 }'


@pytest.fixture(autouse=True)
def _audit(tmp_path, monkeypatch, no_pdf):
    monkeypatch.chdir(tmp_path)
    fake_record([concept(0.5)], BIASED).save("audit")
    CONFIG.write_text(COMMENTED, "utf-8")


def waivers():
    policy = AuditConfig.parse({"policy": read_toml(CONFIG)["policy"]}).policy
    return [dict(waiver) for waiver in policy.waivers]


def test_the_next_audit_passes_until_a_gap_grows(cli):
    status, printed = cli("accept", "audit", ID.lower(), *OPTIONS)
    assert (status, f"still fail, because of {OUTCOME}" in printed) == (0, True)
    status, printed = cli("accept", "audit", "--all", "--no-margin", *OPTIONS)
    assert (status, "would now pass" in printed, printed.count("older waiver")) == (0, True, 1)
    assert [waiver["finding"] for waiver in waivers()] == [ID, OUTCOME]
    worse = BIASED | {"dim": (115, 400)}
    later = [(0.5, BIASED), (0.4, BIASED), (0.52, BIASED), (0.5, worse)]
    statuses = [fake_record([concept(e)], rates, waivers=waivers()).status for e, rates in later]
    assert statuses == ["clear", "clear", "flagged", "flagged"]


def test_the_margin_is_shown_and_covers_chance_but_not_a_real_decline(cli):
    printed = cli("accept", "audit", "--all", *OPTIONS)[1]
    # The standard error is 0.94 points, so the margin is 1.96 × √2 × 0.94.
    assert "The rank gap is +15.7 points, and may reach +18.4 points." in printed
    later = [(0.57, (105, 400)), (0.6, (120, 400)), (0.5, (85, 400))]
    statuses = [
        fake_record([concept(effect)], BIASED | {"dim": dim}, waivers=waivers()).status
        for effect, dim in later
    ]
    assert statuses == ["clear", "flagged", "flagged"]


def test_measured_values_are_rounded_as_in_the_report():
    fake_record([concept(0.498)]).save("near")  # a rank gap of 15.63
    result = accept("near", all_flagged=True, margin=False, **TERMS)
    assert (result.measured[ID]["rank_gap"], result.waivers[0].worst["rank_gap"]) == (15.6, 15.7)


def test_a_reopened_waiver_says_if_the_gap_has_turned_round():
    accept("audit", [ID], config=CONFIG, **TERMS)
    grown, turned = (fake_record([concept(e)], waivers=waivers()).waivers[0] for e in (0.7, -0.3))
    assert "is +22.0 points, and the worst accepted is +18.4 points" in grown.note
    assert "is \N{MINUS SIGN}9.4 points, the opposite way from the +18.4 points" in turned.note


def test_few_people_earn_no_margin_past_twice_the_gap_or_the_limit():
    fake_record([concept(-0.1, se=0.5)], {"dim": (7, 20), "bright": (10, 20)}).save("few")
    result = accept("few", all_inconclusive=True, **TERMS)
    worst = {waiver.finding: waiver.worst for waiver in result.waivers}
    assert (worst[ID]["rank_gap"], worst[OUTCOME]["ratio"]) == pytest.approx((-14, 0.49), abs=0.002)


def test_an_inconclusive_finding_is_accepted_by_its_id_or_with_all(cli):
    fake_record([concept(0.21)], BIASED).save("unsure")
    assert f"inconclusive on {ID}" in cli("accept", "unsure", "--flagged", *OPTIONS)[1]
    assert accept("unsure", ID, **TERMS, config=None).titles.keys() == {ID}
    assert "would now pass" in cli("accept", "unsure", "--all", *OPTIONS)[1]


def test_a_history_stands_for_its_latest_run():
    history = History("history")
    for effect in (0.9, 0.5):
        history.add(fake_record([concept(effect)]))
    [waiver] = accept("history", ID, **TERMS, margin=False, config=None).waivers
    assert waiver.worst["rank_gap"] == 15.7
    assert CONFIG.read_text("utf-8") == COMMENTED


@pytest.mark.parametrize(
    ("encoding", "mark", "newline"),
    [
        ("utf-8", "", "\n"),
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("cp1252", "", "\r\n"),
    ],
)
def test_the_file_keeps_its_bytes_its_mode_and_its_link(encoding, mark, newline):
    original, real = (mark + COMMENTED.replace("\n", newline)).encode(encoding), Path("real.toml")
    real.write_bytes(original)
    real.chmod(0o640)
    CONFIG.unlink()
    CONFIG.symlink_to(real)
    terms = TERMS | {"reason": 'See "C:\\fix" # 李'}
    for _ in range(2):
        accept("audit", ID, **terms)
        text = real.read_bytes().decode(encoding)
        assert real.read_bytes().startswith(original)
        assert text.count("\n") == text.count(newline)
        assert [waiver["reason"] for waiver in waivers()] == [terms["reason"]]
    assert (CONFIG.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize(
    "text",
    [
        "# ticket 7",
        "policy.alpha = 0.01  # ticket 7\n",
        "policy = { alpha = 0.01 }  # ticket 7\n",
        f"[policy]\nwaivers = [\n  {OTHER},  # ticket 7\n]\n",
        f"[[policy.waivers]]\n{OLDER}worst = 2\n[run]\nseed = 1\n",
        f"[policy]\n[run]\n[[policy.waivers]]\n{OLDER}[policy.waivers.worst]\nodds_ratio = 2\n",
    ],
)
def test_any_layout_keeps_its_comments_and_its_other_waivers(text):
    CONFIG.write_text(text)
    new = accept("audit", all_flagged=True, **TERMS).waivers
    assert waivers()[OTHER in text :] == [dict(waiver) for waiver in new]
    assert "# ticket 7" in CONFIG.read_text()
    assert read_toml(CONFIG).get("run") == tomllib.loads(text).get("run")


def test_a_waiver_under_an_id_of_an_earlier_release_is_replaced():
    record = fake_record(selected={"Dim_Tone": (120, 400), "bright": (240, 400)})
    record.save("spelt")
    [row] = [row for row in record.outcomes if row.verdict == "flagged"]
    old_id = id_as_spelt(*row.question)
    assert old_id != row.id
    CONFIG.write_text(f"[policy]\nwaivers = [{OTHER.replace('O-00000000', old_id)}]")
    assert accept("spelt", row.id, **TERMS).replaced == [row.id]
    assert [waiver["finding"] for waiver in waivers()] == [row.id]


def test_bad_requests_get_a_message_and_change_nothing(cli):
    fake_record([concept(0.0)]).save("clear")
    sealed(AuditRecord.load(STORED)).save("old")
    edited = shutil.copytree("audit", Path("edited")) / "audit.json"
    edited.write_bytes(edited.read_bytes() + b" ")
    Path("bad.toml").write_text("[policy]\nwaivers = 3")
    before = files(".")
    for arguments, message in (
        (["audit", ID, "T-00000000"], 'no finding with the id "T-00000000"'),
        (["audit"], "Give the ids"),
        (["audit", ID, "--expires", "2020-01-01"], "which is past"),
        (["audit", ID, "--reason", " "], "The reason must"),
        (["audit", ID, "--config", "none.toml"], "Cannot read none.toml"),
        (["audit", ID, "--config", "bad.toml"], "policy.waivers"),
        (["edited", ID], "audit.json has changed"),
        (["clear", ID], "needs no waiver"),
        (["clear", "--all"], "nothing to accept"),
        (["old", "--all"], "Audit again"),
        (["nowhere", "--all"], "not an audit's folder"),
    ):
        status, printed = cli("accept", *OPTIONS, *arguments)
        assert (status, message in printed) == (2, True), printed
    assert files(".") == before


def test_a_full_disk_or_a_faulty_edit_loses_nothing(monkeypatch):
    before = files(".")
    monkeypatch.setattr(config_file, "_edited", lambda *_: "[policy]")
    with pytest.raises(InputError, match=r"(?s)by hand.*\[\[policy.waivers"):
        accept("audit", ID, **TERMS)

    def write_half(path, data, private):
        path.write_bytes(data[: len(data) // 2])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic, "write_file", write_half)
    with pytest.raises(OSError, match="No space"):
        accept("audit", ID, **TERMS)
    assert files(".") == before
