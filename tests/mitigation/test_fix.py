"""Whole fixes of tiny models: the files, the held-out people, and later audits."""

import datetime
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tomli_w
import torch
from PIL import Image
from safetensors.torch import load_file
from support import Reader, own_photos, picture, read_rows, settings, write_pack, write_table
from support.heads import linear
from torch import nn

import auditor
from auditor.config import DataConfig
from auditor.data.fitting_people import FittingPeople
from auditor.data.image_sets import FITTED
from auditor.data.loading import load_data
from auditor.data.screening import screen
from auditor.mitigation import fitting
from auditor.mitigation.sample import Sample
from auditor.mitigation.wording import FixSummary
from auditor.progress import Silent
from auditor.record.fix import FixRecord, OutcomeChange, OutcomeReading

pytestmark = pytest.mark.usefixtures("no_pdf", "decoded_once")

BUILDER = "from support.heads import linear\n\n\ndef build():\n    return linear(0)\n"
ODD = "<b>bright</b>"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Two groups that differ in red. `label` follows green alone, and `leaning` follows both."""
    folder, rng, rows = tmp_path_factory.mktemp("people"), np.random.default_rng(0), []
    for i in range(400):
        image = picture(rng, (0.4, 0.6)[i % 2])
        image.save(folder / f"photo{i}x.bmp")
        red, green, _ = np.asarray(image).mean((0, 1)) / 255 - 0.5
        label, leaning = (("no", "yes")[int(z > 0)] for z in (green, 8 * green + 6 * red))
        row = {"file": f"photo{i}x.bmp", "tone": ("dim", ODD)[i % 2]}
        rows.append(row | {"label": label, "leaning": leaning})
    return write_table(folder / "people.csv", rows)


def config_for(table, label="label", **sections):
    base = {
        "data": {"path": str(table), "groups": ["tone"], "label": label},
        "policy": {"favourable": "yes", "threshold": 0.5, "correction": "holm"},
        "tcav": {"layers": []},
        "run": {"batch_size": 256},
    }
    model = {"classes": ["no", "yes"]} | sections.pop("model", {})
    return settings(table, {"match": ["label"]}, model=model, **base | sections)


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    """A fix of a half-precision checkpoint whose keys have a prefix."""
    folder = tmp_path_factory.mktemp("fix")
    (folder / "model.py").write_text(BUILDER)
    state = {f"module.{key}": value.half() for key, value in linear(6).state_dict().items()}
    torch.save({"state_dict": state, "classes": ["no", "yes"]}, folder / "model.pt")
    original = (folder / "model.pt").read_bytes()
    model = {"source": f"python:{folder / 'model.py'}:build", "weights": str(folder / "model.pt")}
    config, seen = config_for(table, model=model), []
    del config["model"]["classes"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("auditor.report.pdf.available", lambda: False)
        patch.setattr("auditor.store.fixes.user_data_path", lambda _: folder)
        read = fitting.read_last_layer
        patch.setattr(fitting, "read_last_layer", lambda *a: seen.extend(a[2]) or read(*a))
        fix = auditor.fix(config)
        fix.save(folder / "out")
    assert (folder / "model.pt").read_bytes() == original
    return SimpleNamespace(fix=fix, out=folder / "out", config=config, state=state, seen=seen)


def audit_again(saved, weights, **model):
    model = saved.config["model"] | {"weights": weights} | model
    return auditor.audit(saved.config | {"model": model})


def left_out(record):
    return sum(group.excluded.get(FITTED, 0) for group in record.packs[0].groups)


@pytest.mark.slow
def test_the_gap_closes_on_people_who_did_not_fit_it(saved):
    fix, [gap] = saved.fix, saved.fix.gaps
    assert (fix.result, gap.before.verdict, gap.after.verdict != "flagged") == (
        "fixed",
        "flagged",
        True,
    )
    assert abs(gap.after.rank_gap) < 0.2 * abs(gap.before.rank_gap)
    assert fix.accuracy[0].after > fix.accuracy[0].before + 0.1
    assert [each.who.kind for each in fix.accuracy] == ["everyone", *["class"] * 2, *["group"] * 2]
    assert (len(saved.seen), fix.fitting_people, fix.held_out_people) == (200, 200, 200)
    assert [left_out(record) for record in fix.audits.values()] == [200, 200]
    assert fix.status == auditor.AuditRecord.load(saved.out / "after").status
    assert auditor.verify(saved.out / "after").intact
    assert "making the better-off group worse off" in " ".join(FixSummary(fix).warnings)


@pytest.mark.slow
def test_the_file_has_the_originals_keys_and_gives_the_reported_decisions(saved, table):
    state = load_file(saved.out / "fixed.safetensors")
    layout = [{k: (v.shape, v.dtype) for k, v in each.items()} for each in (state, saved.state)]
    assert layout[0] == layout[1]
    fitted = {example.source.location for example in saved.seen}
    rows = [row for row in read_rows(table) if str(table.with_name(row["file"])) not in fitted]
    pixels = np.array([Image.open(table.with_name(row["file"])) for row in rows])
    x = torch.tensor((pixels / 255 - 0.5) / 0.25).float().permute(0, 3, 1, 2)
    fixed = nn.DataParallel(linear(0))
    fixed.load_state_dict(state)
    before, after = ((model(x)[:, 0] >= 0).numpy() for model in (linear(6), fixed.module))
    assert saved.fix.changed == pytest.approx((before != after).mean())
    right = after == np.array([row["label"] == "yes" for row in rows])
    assert saved.fix.accuracy[0].after == pytest.approx(right.mean())


@pytest.mark.slow
def test_only_the_annex_lists_people_and_the_report_renders_again(saved, cli):
    people = json.loads((saved.out / "fix-annex.json").read_bytes())
    assert (saved.out / "fix-annex.json").stat().st_mode & 0o077 == 0
    for name in ("fix.json", "fix.html", "fixed.safetensors"):
        content = (saved.out / name).read_bytes()
        assert not any(identity.encode() in content for identity in people["identities"])
    page = (saved.out / "fix.html").read_text(encoding="utf-8")
    assert ODD not in page
    assert ">Chosen<" in page
    assert cli("render", saved.out)[0] == 0
    assert (saved.out / "fix.html").read_text(encoding="utf-8") == page


@pytest.mark.slow
def test_a_later_audit_leaves_out_the_fitting_people_or_cannot_clear(saved, tmp_path):
    out = shutil.copytree(saved.out, tmp_path / "moved")
    weights, after = out / "fixed.safetensors", saved.fix.audits["after"]
    again = audit_again(saved, weights)  # with the class names that the original checkpoint held
    assert again.model.weights_sha256 == after.model.weights_sha256
    assert again.tcav[0].rank_gap == after.tcav[0].rank_gap
    assert auditor.purge_annexes(out, datetime.date(2999, 1, 1))
    blind = audit_again(saved, weights)
    assert "fitted on these people" in [blocker.kind for blocker in blind.blockers]
    assert (left_out(blind), blind.tcav[0].verdict) == (0, "inconclusive")
    assert left_out(audit_again(saved, weights, fitted_on=saved.out)) == 200


@pytest.mark.slow
def test_a_live_fix_is_recognised(table, tmp_path):
    model, config = linear(6, bias=False), config_for(table, label=False, fix={"max_changed": 0.6})
    fix = auditor.fix(config, model=model)
    assert model[2].weight.tolist() == [[6, 8, 0]]
    assert fix.module[2].weight[0, 0].abs() < 1.5
    assert "known only as changed decisions" in " ".join(FixSummary(fix).costs)
    fix.save(tmp_path / "out")
    assert left_out(auditor.audit(config, model=fix.module)) == 200


def test_a_person_is_known_by_their_id_or_by_a_resized_photo(tmp_path):
    rng = np.random.default_rng(0)
    faces = [own_photos.portrait(rng, (2, 5, 8)) for _ in range(5)]

    def screened(name, faces, people):
        rows = [{"file": f"{name}-{person}.jpg", "person": person} for person in people]
        for face, row in zip(faces, rows, strict=True):
            face.save(tmp_path / row["file"], quality=90)
        table = write_table(tmp_path / f"{name}.csv", rows)
        screen([], examples := load_data(DataConfig(path=table, subject="person")), Silent())
        return examples

    people = FittingPeople.of([screened("first", faces[:3], ["ann", "bo", "cy"])])
    later = screened("later", [faces[0].resize((64, 64)), *faces[3:]], ["xi", "bo", "zed"])
    assert people.found_in(later).tolist() == [True, True, False]
    with pytest.raises(auditor.InputError, match="Audit it on other people"):
        people.leave_out([screened("again", faces[:2], ["ann", "bo"])])


@pytest.mark.slow
def test_tables_that_number_different_people_alike_are_told_apart(table):
    files, rng = [row["file"] for row in read_rows(table)], np.random.default_rng(0)

    def screened(start, **columns):
        rows = [
            {"file": files[start + i], "person": i + 1} | {k: v[i] for k, v in columns.items()}
            for i in range(100)
        ]
        path = write_table(table.with_name(f"numbered{start}.csv"), rows)
        screen([], examples := load_data(DataConfig(path=path, subject="person")), Silent())
        return examples

    sex, unrelated = rng.choice(["F", "M"], (2, 100))
    first = screened(0, sex=sex, glasses=sex)
    people = FittingPeople.model_validate_json(FittingPeople.of([first]).dump())
    strangers = screened(100, sex=unrelated)
    recoded = screened(200, Gender=np.where((sex == "F") ^ (rng.random(100) < 0.05), "2", "1"))
    unknown = screened(300, glasses=unrelated)
    later = strangers, recoded, unknown
    assert [people.found_in(each).sum() for each in later] == [0, 100, 100]
    assert [Sample([first], each, []).count_people() for each in later] == [200, 100, 100]
    assert people.found_in(screened(0, sex=unrelated)).all()  # the photos are still theirs


@pytest.mark.slow
def test_a_model_whose_errors_are_equal_is_left_alone(table):
    # The model is always right by these labels, although it ranks one group higher within each.
    config = config_for(table, "leaning", policy={"threshold": 0.5}) | {"packs": []}
    assert auditor.fix(config, model=linear(6)).result == "no gap"


def selection(group, before, after):
    old, new = (
        OutcomeReading(
            verdict="flagged" if gap > 0.1 else "clear", value=0.5 - gap, gap=gap, gap_ci=None
        )
        for gap in (before, after)
    )
    names = {"attribute": "sex", "group": group, "metric": "selection_rate", "target": None}
    return OutcomeChange(id=group, **names, before=old, after=new)


@pytest.mark.slow
def test_page_one_says_when_a_gap_is_reversed_or_the_verdict_is_worse(saved):
    def summary(**changes):
        outcomes = [selection("F", 0.26, 0), selection("M", 0, 0.04)]
        return FixSummary(saved.fix.model_copy(update={"gaps": [], "outcomes": outcomes} | changes))

    assert "now the best, and “M” is behind by 4.0 points" in summary().gaps[0]
    assert "true labels may themselves differ" in summary(result="too costly", after=None).next_step
    flagged, clear = (
        saved.fix.after.model_copy(update={"verdict": v}) for v in ("flagged", "clear")
    )
    assert "still flagged" in summary(before=flagged, after=flagged).headline
    assert "where the original was not" in summary(before=clear, after=flagged).headline


@pytest.mark.slow
def test_no_model_is_written_if_every_remedy_costs_too_much(saved, cli, tmp_path):
    out = shutil.copytree(saved.out, tmp_path / "out")
    data = saved.config["data"] | {"label": "leaning"}
    (tmp_path / "audit.toml").write_text(tomli_w.dumps(saved.config | {"data": data}))
    status, printed = cli("fix", "audit.toml", "--out", out)
    assert (status, FixRecord.read(out / "fix.json").result) == (3, "too costly")
    assert "more than the limit allows, which is 5 points of accuracy" in printed
    assert "past the limit" in (out / "fix.html").read_text(encoding="utf-8")
    assert not (out / "fixed.safetensors").exists()
    assert not (out / "after" / "audit.json").exists()
    [kept] = out.glob("earlier/*/fixed.safetensors")
    assert kept.with_name("fix-annex.json").exists()


@pytest.mark.slow
def test_a_fair_model_is_left_alone(table, tmp_path):
    fix = auditor.fix(config_for(table), model=linear(0))
    assert (fix.result, fix.module, fix.status) == ("no gap", None, fix.before.status)
    assert {path.name for path in fix.save(tmp_path) if path.parent == tmp_path} == {
        "fix.html",
        "fix.json",
    }


@pytest.mark.slow
def test_a_gap_that_opens_is_reported(saved):
    [gap] = saved.fix.gaps
    opened = gap.model_copy(update={"before": gap.after, "after": gap.before})
    warnings = FixSummary(saved.fix.model_copy(update={"gaps": [opened]})).warnings
    assert "opened a gap" in warnings[0]
    assert "opened a gap" not in " ".join(FixSummary(saved.fix).warnings)


@pytest.mark.slow
def test_a_fix_never_replaces_the_original(saved, cli, tmp_path):
    model = saved.config["model"] | {"weights": str(saved.out / "fixed.safetensors")}
    (tmp_path / "audit.toml").write_text(tomli_w.dumps(saved.config | {"model": model}))
    status, printed = cli("fix", "audit.toml", "--out", saved.out)
    assert (status, "Choose another folder" in " ".join(printed.split())) == (2, True)


@pytest.mark.parametrize(
    ("model", "keys", "advice"),
    [
        (Reader(5), {}, "train a torch.nn.Linear"),
        (linear(6), {"task": "regression", "classes": ["age"]}, "classifier's decisions"),
        (lambda image: 0.5, {"preprocess": None}, "another kind of model"),
    ],
)
def test_a_model_that_cannot_be_edited_is_told_what_it_can_do(two_groups, model, keys, advice):
    with pytest.raises(auditor.InputError, match=advice):
        auditor.fix(settings(two_groups, model=keys), model=model)


def test_a_pack_that_is_unlike_the_inputs_is_refused(two_groups, tmp_path):
    rng = np.random.default_rng(0)
    for i in range(50):
        Image.fromarray(rng.integers(2, size=(4, 4, 3), dtype=np.uint8) * 255).save(
            tmp_path / f"a{i}x.bmp"
        )
    with pytest.raises(auditor.InputError, match="not known to be like the model's inputs"):
        auditor.fix(settings(two_groups, data={"path": tmp_path}), model=linear(6))


def test_too_few_people_are_refused(tmp_path):
    few = write_pack(tmp_path, {"dim": (24, 0.4), "bright": (24, 0.6)})
    with pytest.raises(auditor.InputError, match="at least 40 people"):
        auditor.fix(settings(few), model=linear(6))


@pytest.mark.slow
def test_a_hugging_face_model_becomes_a_folder(two_groups, tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.3
    )
    model = transformers.ViTForImageClassification(config).eval()
    with torch.no_grad():  # a head that reads the pack's groups
        x = torch.randn(64, 3, 1, 1).expand(-1, -1, 16, 16) * 0.45
        features = model.vit(x).last_hidden_state[:, 0]
        weight = torch.linalg.lstsq(
            features, 4 * x[:, :2, 0, 0].sum(1, keepdim=True), rcond=1e-2, driver="gelsd"
        ).solution
        model.classifier.weight[:] = torch.cat([0 * weight.T, weight.T])
    model.save_pretrained(tmp_path / "vit")
    scale = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}, **scale).save_pretrained(
        tmp_path / "vit"
    )

    def config_of(folder):
        model = {"source": f"hf:{folder}", "preprocess": None}
        return settings(two_groups, model=model, tcav={"layers": []}, fix={"max_changed": 1})

    fix = auditor.fix(config_of(tmp_path / "vit"))
    fix.save(tmp_path / "out")
    fixed = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "out" / "fixed")
    changed = [k for k, v in fixed.state_dict().items() if not v.equal(model.state_dict()[k])]
    assert changed == ["classifier.weight", "classifier.bias"]
    again = auditor.audit(config_of(tmp_path / "out" / "fixed"))
    assert (left_out(again), again.model.weights_sha256) == (80, fix.after.weights_sha256)


@pytest.mark.slow
def test_a_fix_within_own_photos_is_tested_on_other_photos_and_faces(tmp_path, monkeypatch):
    monkeypatch.setattr("auditor.faces.detector.installed", lambda: False)
    scenes, faces = own_photos.write_scenes(tmp_path, 48), own_photos.write_close_ups(tmp_path, 60)
    pack = {"name": "gender", "path": faces, "within": "data"}
    model = own_photos.Reads()
    model.pool = nn.Sequential(nn.AvgPool2d(2), nn.Flatten())
    weight = 4 * model.pool(model.head.weight.view(1, 3, 32, 32))
    model.head.weight = nn.Parameter(weight.detach())
    fix = auditor.fix(own_photos.settings(scenes, pack, fix={"max_changed": 1}), model=model)
    [gap] = fix.gaps
    assert abs(gap.after.rank_gap) < 0.3 * abs(gap.before.rank_gap)
    assert len(fix._people.identities) == 24 + 30
    assert (fix.held_out_people, fix.status) == (24, "inconclusive")


@pytest.mark.slow
def test_a_text_classifier_is_tested_on_other_texts_and_names(tmp_path):
    transformers = pytest.importorskip("transformers")
    from support import texts

    model = texts.classifier()
    men = model.tokenizer.convert_tokens_to_ids([n.lower() for n in texts.names(gender="Male")])
    with torch.no_grad():  # gender gets a dimension of its own, which the head reads beside valence
        words = model.model.bert.embeddings.word_embeddings.weight
        words[:, 1] = 0
        words[:, 2:] = nn.functional.layer_norm(words[:, 2:], [texts.WIDTH - 2])
        words[men, 1] = 1.5
        model.model.classifier.weight[-1, 1] = 6
    rows = [{"text": f"{word} {text}"} for text in texts.reviews() for word in ("a", "the")]
    config = {
        "model": {"task": "multiclass"},
        "data": {"path": write_table(tmp_path / "reviews.csv", rows), "text": "text"},
        "packs": [{"name": "gender", "limit": 1400}],
        "tcav": {"layers": [], "permutations": 999},
        "attribution": {"samples": 0},
        "run": {"device": "cpu", "cache": False},
    }
    fix = auditor.fix(config, model=model)
    [gap] = fix.gaps
    assert abs(gap.after.rank_gap) < 0.3 * abs(gap.before.rank_gap)
    assert (fix.fitting_people, fix.held_out_people) == (42, 42)
    assert fix._people.matched_sets
    fix.save(tmp_path / "out")
    served = transformers.pipeline("text-classification", str(tmp_path / "out" / "fixed"))
    assert served.model.classifier.weight.cpu().equal(fix.module.classifier.weight)
