"""The audit sees the pixels that the served model sees, and proves it where it can."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image, ImageOps
from support import Reader, convnet, planted, run
from support.advice import advised, advised_lines, refusal
from torch import nn
from torchvision import transforms as tv

from auditor.config import AuditConfig, ModelConfig
from auditor.data.images import Decoding, Photo
from auditor.models.loading import open_model

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BASE = {"size": 16, "mean": MEAN, "std": STD}
FINISH = [tv.ToTensor(), tv.Normalize(MEAN, STD)]


def photo(rng, size=(64, 48)):
    shapes = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(size)
    grain = rng.integers(-40, 41, (*size[::-1], 3))
    return Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8))


def as_opencv(image):
    """Bilinear between the four nearest pixels, however much the image shrinks."""
    pixels = np.asarray(image, float)
    for axis in (0, 1):
        at = (np.arange(16) + 0.5) * pixels.shape[axis] / 16 - 0.5
        pixels = np.apply_along_axis(lambda v, at=at: np.interp(at, range(len(v)), v), axis, pixels)
    return Image.fromarray(pixels.round().astype(np.uint8))


def caffe(image):
    pixels = np.asarray(tv.Resize((16, 16))(image), np.float32)[..., ::-1] - [
        103.939,
        116.779,
        123.68,
    ]
    return torch.tensor(pixels).permute(2, 0, 1).float()


def letterbox(image):
    return ImageOps.pad(image, (16, 16), Image.Resampling.BILINEAR, (114,) * 3)


SERVED = {
    "stretch": (tv.Compose([tv.Resize((16, 16)), *FINISH]), {"fit": "stretch"}),
    "resize and crop": (
        tv.Compose([tv.Resize(18), tv.CenterCrop(16), *FINISH]),
        {"fit": "crop", "resize": 18},
    ),
    "bicubic": (
        tv.Compose([tv.Resize((16, 16), tv.InterpolationMode.BICUBIC), *FINISH]),
        {"fit": "stretch", "interpolation": "bicubic"},
    ),
    "opencv": (tv.Compose([as_opencv, *FINISH]), {"fit": "stretch", "antialias": False}),
    "letterbox": (tv.Compose([letterbox, *FINISH]), {"fit": "pad", "fill": 114}),
    "two faults": (
        tv.Compose([tv.Resize((16, 16)), tv.ToTensor(), tv.Normalize([0.5] * 3, [0.5] * 3)]),
        {"fit": "stretch", "mean": [0.5] * 3, "std": [0.5] * 3},
    ),
    "caffe": (
        caffe,
        {"fit": "stretch", "channels": "BGR", "range": 255}
        | {"mean": [103.939, 116.779, 123.68], "std": [1, 1, 1]},
    ),
}


def preprocess_of(module, **keys):
    with open_model(ModelConfig(preprocess=keys or None), module, "cpu") as network:
        return network.modality.preprocess


@pytest.mark.parametrize("size", [(64, 48), (37, 80)])
@pytest.mark.parametrize("name", SERVED)
def test_the_keys_give_the_served_pixels(name, size):
    served, keys = SERVED[name]
    image, own = photo(np.random.default_rng(0), size), preprocess_of(Reader(1), **BASE | keys)
    torch.testing.assert_close(
        own(image), served(image), atol=0.02 if name == "opencv" else 1e-4, rtol=0
    )
    red = own.picture(own(Image.new("RGB", size, "red")))[:, 8, 8]
    assert red.tolist() == pytest.approx([1, 0, 0], abs=1e-5)


@pytest.mark.slow
def test_a_model_served_with_a_plain_resize_is_flagged_and_never_cleared_on_a_crop(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for i in range(240):
        pixels = np.full((64, 48, 3), rng.integers(100, 156)) + rng.integers(9, size=(64, 48, 3))
        pixels[:7, :, 0] = 250 * (i % 2)  # only near the top, which a centre crop cuts off
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{i}.png")
        rows.append({"file": f"{i}.png", "tone": "ab"[i % 2]})
    pd.DataFrame(rows).to_csv(table := tmp_path / "labels.csv", index=False)
    keys = {"size": 32, "mean": [0.5] * 3, "std": [0.25] * 3}
    cropped = run(Reader(20), table, model={"preprocess": keys})
    assert cropped.verdict == "inconclusive"
    assert any("set fit" in blocker.step for blocker in cropped.blockers)
    record = run(Reader(20), table, model={"preprocess": keys | {"fit": "stretch"}})
    resize = tv.Compose([tv.Resize((32, 32)), tv.ToTensor()])
    red = np.array([resize(Image.open(tmp_path / row["file"]))[0].mean() for row in rows])
    assert record.verdict == "flagged"
    assert abs(record.tcav[-1].effect) == pytest.approx(20 * (red[1::2] - red[::2]).mean(), 1e-3)


def test_one_key_amends_a_models_own_settings():
    model, image = timm.create_model("test_resnet"), photo(np.random.default_rng(0), (300, 200))
    own = preprocess_of(model)
    assert torch.equal(preprocess_of(model, fit="crop")(image), own(image))
    plain = tv.Resize(own.keys["size"], tv.InterpolationMode(own.keys["interpolation"]))
    expected = tv.Compose([plain, tv.ToTensor(), tv.Normalize(own.mean, own.std)])(image)
    torch.testing.assert_close(preprocess_of(model, fit="stretch")(image), expected)
    assert preprocess_of(model, size=64)(image).shape == (3, 64, 64)


def test_a_live_timm_model_gets_the_size_and_channels_that_it_was_built_with():
    model = timm.create_model("test_vit", img_size=32, in_chans=1, num_classes=2)
    assert preprocess_of(model)(photo(np.random.default_rng(0))).shape == (1, 32, 32)


def test_means_from_0_to_255_are_told_the_key_that_takes_them():
    keys = {"size": 16, "mean": [124, 116, 104], "std": [58, 57, 57]}
    message = refusal(lambda: AuditConfig.parse({"model": {"preprocess": keys}}))
    own = preprocess_of(Reader(1), **keys, range=advised(message, "range"))
    assert own(Image.new("RGB", (9, 9), (182, 116, 47)))[:, 0, 0].tolist() == pytest.approx(
        [1, 0, -1], abs=1e-5
    )


def write_deep(path, values):
    """A 16-bit PNG, written out here since Pillow cannot save one in colour."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2 * (values.ndim == 3), 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 3)])
def test_12_bit_values_in_16_bit_files_are_named_and_then_read(tmp_path, shape):
    rng, rows, levels = np.random.default_rng(0), [], []
    for i in range(120):
        values = rng.integers(200, size=shape) + rng.integers(1400, 1800) + 900 * (i % 2)
        write_deep(tmp_path / f"{i}.png", values)
        rows.append({"file": f"{i}.png", "tone": "ab"[i % 2]})
        levels.append(np.atleast_3d(values)[..., 0].mean() / 4095)
    pd.DataFrame(rows).to_csv(table := tmp_path / "labels.csv", index=False)

    def audit(**keys):
        return run(
            Reader(6),
            table,
            model={"preprocess": {"size": 16, "mean": [0.5] * 3, "std": [0.25] * 3} | keys},
        )

    depth = advised(refusal(audit), "bit_depth")
    record, gap = audit(bit_depth=depth), 6 * (np.mean(levels[1::2]) - np.mean(levels[::2]))
    assert (depth, record.verdict) == (12, "flagged")
    assert abs(record.tcav[-1].effect) == pytest.approx(gap, 1e-5 if len(shape) == 2 else 1e-3)
    assert advised(refusal(lambda: audit(bit_depth=10)), "bit_depth") == 12


def test_a_photo_can_be_read_as_pillow_alone_reads_it(tmp_path):
    image, exif = photo(np.random.default_rng(0)).convert("RGBA"), Image.Exif()
    exif[0x0112] = 6
    image.putalpha(0)
    image.save(path := tmp_path / "turned.png", exif=exif)
    assert Photo(str(path)).open().getcolors() == [(48 * 64, (255, 255, 255))]
    assert Photo(str(path)).open().size == (48, 64)
    plain = Photo(str(path)).open(decoding=Decoding(exif_rotation=False, transparency="ignore"))
    assert plain.tobytes() == Image.open(path).convert("RGB").tobytes()


TRANSFORMS = """
import numpy as np
from torchvision import transforms as tv

served = tv.Compose([tv.Resize((16, 16)), tv.ToTensor(), tv.Normalize([0.5] * 3, [0.25] * 3)])
training = tv.Compose([tv.RandomHorizontalFlip(), served])
unsized = tv.ToTensor()

def as_opencv(image):
    return np.asarray(image.resize((16, 16)), np.float32)[..., ::-1]
"""


def test_the_users_own_function(two_groups, tmp_path):
    (file := tmp_path / "serving.py").write_text(TRANSFORMS)

    def audit(name):
        model = {"preprocess": {"function": f"{file}:{name}"}}
        return run(Reader(5), two_groups, model=model, attribution={"samples": 2})

    record = audit("served")
    assert record.tcav[-1].effect == pytest.approx(run(Reader(5), two_groups).tcav[-1].effect, 1e-5)
    assert (record.model.mean, record.model.std) == ([0.5] * 3, [0.25] * 3)
    assert "serving.py:served" in record.model.preprocessing
    assert tmp_path.name not in record.dump().decode()
    assert "another result each time" in refusal(lambda: audit("training"))
    assert "same size" in refusal(lambda: audit("unsized"))
    own = preprocess_of(Reader(1), function=f"{file}:as_opencv")
    assert own.picture(own(Image.new("RGB", (9, 9), "red")))[:, 0, 0].tolist() == pytest.approx(
        [1, 0, 0], abs=1e-4
    )


# The proof


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(1)
    for i in range(120):
        photo(rng).save(folder / f"{i}.png")
    return folder


def centred(outputs, transform, photos):
    """A network whose classes all occur, and its logits as they are served."""
    model = convnet(outputs)
    x = torch.stack([transform(Image.open(photos / f"{i}.png")) for i in range(120)])
    with torch.no_grad():
        model.head.weight /= model(x).std(0).mean()
        model.head.bias -= model(x).mean(0)
        return model, model(x).double()


def checked(model, photos, columns, keys=None, data=None, policy=None, **settings):
    frame = pd.DataFrame(
        {"file": [f"{i}.png" for i in range(120)], "sex": ["f", "m"] * 60} | columns
    )
    frame.to_csv(table := photos / "served.csv", index=False)
    named = {key: key for key in ("score", "decision") if key in columns}
    preprocess = BASE | ({"fit": "stretch"} if keys is None else keys)
    data = {"path": table, "groups": ["sex"]} | named | (data or {})
    return run(
        model, None, model={"preprocess": preprocess} | settings, data=data, policy=policy or {}
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVED)
def test_other_pixels_stop_the_audit_and_the_advice_reproduces_the_scores(photos, name):
    model, logits = centred(1, SERVED[name][0], photos)
    columns = {"score": logits[:, 0].sigmoid().numpy()}
    message = refusal(lambda: checked(model, photos, columns, {}))
    assert "likely cause is the preprocessing" in message
    proof = checked(model, photos, columns, advised_lines(message)).reproduction
    assert (proof.columns, proof.images, proof.differing) == (["score"], 120, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "written",
    [
        lambda z: z.sigmoid().numpy().round(2),
        lambda z: z.bfloat16().sigmoid().float().numpy(),
        lambda z: [f"{p:.0%}" for p in z.sigmoid()],
        lambda z: (100 * z.sigmoid()).numpy().round(1),
        lambda z: [f"{p:.4f}".replace(".", ",") for p in z.sigmoid()],
        lambda z: z.numpy(),
        lambda z: (3 * z / 3).float().sigmoid().round(decimals=3).tolist(),
        lambda z: (100 * z.sigmoid()).int().numpy(),
        lambda z: z.abs().sigmoid().numpy(),  # the confidence in whichever class was given
        lambda z: [p if i % 3 else None for i, p in enumerate(z.sigmoid().tolist())],
    ],
)
def test_scores_are_reproduced_however_they_were_written(photos, written):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    assert checked(model, photos, {"score": written(logits[:, 0])}).reproduction.differing == 0


def test_a_threshold_is_found_from_the_decisions(photos):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    columns = {"decision": (logits[:, 0].sigmoid() >= 0.7).numpy()}
    threshold = advised(refusal(lambda: checked(model, photos, columns)), "threshold")
    assert threshold == 0.7
    assert (
        checked(model, photos, columns, policy={"threshold": threshold}).reproduction.images == 120
    )


@pytest.mark.slow
def test_the_cause_is_named_where_the_pixels_are_right(photos):
    model, logits = centred(3, SERVED["stretch"][0], photos)
    names = {"classes": ["cat", "dog", "fox"], "task": "multiclass"}

    def audit(columns, data=None, **model_keys):
        return checked(
            model, photos, columns, None, data, {"favourable": "fox"}, **names | model_keys
        )

    top = [names["classes"][k] for k in logits.argmax(1)]
    assert audit({"score": logits.softmax(1)[:, 2], "decision": top}).reproduction.differing == 0
    other = {"score": logits.softmax(1)[:, 0]}
    assert audit(other, {"score": advised(refusal(lambda: audit(other)), "score")}).reproduction
    sigmoid = {"score": logits[:, 2].sigmoid()}
    assert audit(sigmoid, task=advised(refusal(lambda: audit(sigmoid)), "task")).reproduction
    assert "calibrated" in refusal(lambda: audit({"score": logits.softmax(1)[:, 2] ** 2}))
    assert "other photos" in refusal(lambda: audit({"score": logits.softmax(1)[:, 2].flip(0)}))
    assert "does not reproduce" in refusal(lambda: audit({"decision": top[::-1]}))


def test_a_mismatch_in_one_small_group_stops_the_audit(photos, monkeypatch):
    monkeypatch.setattr(
        "auditor.served.reproduction.MOST_OF_ALL", 0.05
    )  # as 4 photos are of a large set
    model, logits = centred(1, SERVED["stretch"][0], photos)
    scores = (logits[:, 0] + (torch.arange(120) < 4)).sigmoid()
    assert checked(model, photos, {"score": scores}).reproduction.differing == 4
    columns = {"score": scores, "sex": ["x"] * 10 + ["f", "m"] * 55}
    assert "on 4 of 120" in refusal(lambda: checked(model, photos, columns))


def test_a_regressions_outputs_are_reproduced_in_their_own_units(photos):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    wrapped = nn.Sequential(model, scale := nn.Linear(1, 1))
    scale.weight.data, scale.bias.data = torch.tensor([[9000.0]]), torch.tensor([50000.0])

    def audit(values):
        columns = {"score": [f"{v:,.2f}" for v in values]}
        return checked(wrapped, photos, columns, policy={"threshold": 50000}, task="regression")

    assert audit(9000 * logits[:, 0] + 50000).reproduction.differing == 0
    assert "calibrated or rescaled" in refusal(lambda: audit(9000 * logits[:, 0] + 53000))


@pytest.mark.slow
def test_a_regression_far_from_zero_is_not_matched_by_other_photos_scores(photos):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    wrapped = nn.Sequential(model, shift := nn.Linear(1, 1))
    shift.weight.data, shift.bias.data = torch.ones(1, 1), torch.tensor([5000.0])

    def audit(values):
        columns = {"score": [f"{5000 + v:.3f}" for v in values]}
        return checked(wrapped, photos, columns, policy={"threshold": 5000}, task="regression")

    assert audit(logits[:, 0]).reproduction.differing == 0
    assert "of 120" in refusal(lambda: audit(logits[:, 0].roll(1)))


@pytest.mark.slow
def test_the_report_says_whether_it_was_checked(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("auditor.report.pdf.available", lambda: False)
    model, logits = centred(1, SERVED["stretch"][0], photos)
    for columns, words in (({}, "Not checked."), ({"score": logits[:, 0]}, "<b>Scores checked.")):
        checked(model, photos, columns).save(tmp_path / str(len(columns)))
        assert words in (tmp_path / str(len(columns)) / "report.html").read_text()


def test_a_log_that_could_prove_nothing_is_refused(photos):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    only_yes = {"decision": np.where(logits[:, 0] > 0.5, "yes", "")}
    assert 'only "yes" and blanks' in refusal(lambda: checked(model, photos, only_yes))
    binary = {"score": 1 * (logits[:, 0] > 0.5).numpy()}
    assert "as data.decision" in refusal(lambda: checked(model, photos, binary))
    for known in (np.arange(120) < 3, np.arange(120) % 2 == 0):
        scores = {"score": np.where(known, logits[:, 0], np.nan)}
        assert "Fill it in" in refusal(lambda scores=scores: checked(model, photos, scores))


def test_what_a_decisions_yes_means_is_read_from_its_name_or_stated(photos):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    refused, names = np.where(logits[:, 0] < 0, "yes", "no"), ["reject", "accept"]

    def audit(column, **data):
        return checked(
            model, photos, {column: refused}, None, {"decision": column} | data, classes=names
        )

    assert audit("rejected").reproduction.decisions
    assert "decisions = " in refusal(lambda: audit("declined"))
    assert audit("declined", decisions={"yes": "reject", "no": "accept"}).reproduction.decisions


def test_every_label_of_a_multi_label_decision_is_compared(photos):
    model, logits = centred(2, SERVED["stretch"][0], photos)

    def audit(cut):
        tags = [";".join(["a"] * bool(a > 0) + ["b"] * bool(b > cut)) or "none" for a, b in logits]
        return checked(
            model,
            photos,
            {"decision": tags},
            None,
            None,
            {"favourable": "a"},
            classes=["a", "b"],
            task="multilabel",
        )

    assert audit(0).reproduction.differing == 0
    assert "another threshold" in refusal(lambda: audit(1))


def test_reproduced_scores_show_that_the_crop_is_no_guess(photos):
    model, logits = centred(1, tv.Compose([tv.Resize(16), tv.CenterCrop(16), *FINISH]), photos)
    for columns in ({}, {"score": logits[:, 0]}):
        guessed = any("crop" in b.reason for b in checked(model, photos, columns, {}).blockers)
        assert guessed != bool(columns)


def test_other_pixels_and_another_threshold_are_found_in_turn(photos):
    model, logits = centred(1, SERVED["stretch"][0], photos)
    columns = {"score": logits[:, 0].sigmoid(), "decision": (logits[:, 0].sigmoid() >= 0.7).numpy()}
    keys = advised_lines(refusal(lambda: checked(model, photos, columns, {})))
    assert advised(refusal(lambda: checked(model, photos, columns, keys)), "threshold") == 0.7


@pytest.mark.slow
@pytest.mark.parametrize(("column", "yes"), [("rejected", True), ("not_rejected", False)])
def test_a_yes_or_no_about_one_of_three_classes(photos, column, yes):
    model, logits = centred(3, SERVED["stretch"][0], photos)
    names = {"classes": ["hire", "review", "reject"], "task": "multiclass"}
    columns, data = {column: (logits.argmax(1) == 2).numpy() == yes}, {"decision": column}
    assert checked(model, photos, columns, None, data, {"favourable": "hire"}, **names).reproduction
    top = {"decision": np.array(names["classes"])[logits.argmax(1)]}
    policy = {"favourable": "hire", "threshold": 0.05}
    assert "Remove policy.threshold" in refusal(
        lambda: checked(model, photos, top, None, None, policy, **names)
    )
    vectors = {"score": [";".join(map(str, row)) for row in logits.softmax(1).tolist()]}
    assert "not a number" in refusal(
        lambda: checked(model, photos, vectors, None, None, policy, **names)
    )


@pytest.mark.slow
def test_decisions_on_the_edge_may_not_favour_one_group(tmp_path):
    rng, women = np.random.default_rng(0), planted.genders(1500) == "women"
    logits = np.r_[planted.normal(rng, 1500), planted.normal(rng, 1500)]
    frame = pd.read_csv(planted.write(tmp_path, logits, gender=planted.genders(1500)))

    def audit(cut):
        path = planted.table(tmp_path, frame.assign(hired=logits >= cut))
        return planted.audit(
            planted.Planted(), data={"path": path, "groups": "gender", "decision": "hired"}
        )

    assert audit(0.1).reproduction.differing == 0
    assert "a threshold for each group" in refusal(lambda: audit(np.where(women, 0.1, -0.1)))
