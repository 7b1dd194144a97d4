"""Error rates and timing of reviews.

python benchmarks/reviews.py errors [YEARS]     false and true alarms on simulated histories
python benchmarks/reviews.py attack [TRIALS]    what the replicates reveal of one person
python benchmarks/reviews.py drift FAIRFACE     concept sensitivities of ResNet-18
python benchmarks/reviews.py speed              the commands, with 500 stored runs
"""

import dataclasses
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special, stats

import auditor
from auditor.concepts.judging import LimitCheck
from auditor.concepts.measures import ClassValues, disparities
from auditor.concepts.subgroups import GroupComparison
from auditor.concepts.verdicts import Evidence
from auditor.outcomes.assessment import assess
from auditor.policy.limits import Limits
from auditor.record import Finding, finding_id, overall
from auditor.record.outcomes import OutcomeOverview
from auditor.record.replicates import decode
from auditor.stats.corrections import holm
from auditor.stats.observations import Observations
from auditor.stats.ranks import percentiles
from auditor.stats.replicates import MIN_PEOPLE, person_signs
from auditor.tasks.binary import BinaryPredictions

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the simulated people are the tests'
from support.reviews import Population

STORED = auditor.AuditRecord.load(Path(__file__).parents[1] / "tests/stored/format-1.json")
STORED = STORED.model_copy(update={"rule": "decisions"})
rng = np.random.default_rng(0)


def outcomes(sizes, rates):
    """Return the record of a classifier that is right four times in five, at these rates."""
    selected = (rng.random(sum(sizes)) < np.repeat(rates, sizes)).astype(float)
    labels = np.where(rng.random(len(selected)) < 0.8, selected, 1 - selected)
    values = BinaryPredictions(["no", "yes"], np.c_[1 - selected, selected], labels, 1)
    groups = {"g": np.repeat([f"{i:02}" for i in range(len(sizes))], sizes)}
    found = assess(values, groups, np.arange(len(selected)))
    overview = OutcomeOverview(**found.model_dump(include=set(OutcomeOverview.model_fields)))
    return record(found.outcomes, tcav=[], outcomes=found.outcomes, outcome_overview=overview)


def concepts(size, gaps, images=None):
    """Return a record of independent findings with these true rank gaps, judged as in an audit.

    With `images`, a seed, a retrained model scores the same images, with a correlation of 0.8.
    """
    logits, model = rng.normal(size=(2 * size, len(gaps))), STORED.model
    if images is not None:
        shared = np.random.default_rng(images).normal(size=logits.shape)
        logits = 0.8**0.5 * shared + 0.2**0.5 * logits
        model = model.model_copy(update={"weights_sha256": rng.bytes(32).hex()})
    group = np.arange(2 * size) % 2
    logits = 3 * (
        logits + np.outer(group - 0.5, 2**0.5 * special.ndtri(0.5 + np.divide(gaps, 100)))
    )
    [contrast] = Observations(group, np.arange(2 * size), 0 * group, 2, None).contrasts
    [found] = disparities(
        [contrast], ClassValues(logits, (logits >= 0).astype(float), percentiles(logits))
    )
    judged = LimitCheck(
        found, Limits.of(STORED.policy, continuous=False), np.ones((2, len(gaps)), bool)
    )
    evidence = Evidence(GroupComparison(contrast, (0, 0)), judged, holm(found.p), 0.05, 0)
    rows = []
    for i in range(len(gaps)):
        verdict = (
            "flagged" if evidence.flagged[i] else "clear" if evidence.inside[i] else "inconclusive"
        )
        fields = {"id": finding_id("T", "", "", "", str(i))}
        fields |= {"subjects_group": size, "subjects_versus": size}
        fields |= evidence.record_fields(i) | {"verdict": verdict}
        rows.append(Finding(**dict(STORED.tcav[3]) | fields))
    return record(rows, tcav=rows, outcomes=[], outcome_overview=None, model=model, images=images)


def record(rows, images=None, **fields):
    digest = {"sha256": rng.bytes(32).hex() if images is None else str(images)}
    fields |= {
        "packs": [STORED.packs[0].model_copy(update=digest)],
        "data": STORED.data.model_copy(update=digest),
    }
    verdict = overall(row.verdict for row in rows)
    return STORED.model_copy(update=fields | {"verdict": verdict, "attribution": None})


def errors(years="200", only=""):
    """Print how often simulated histories raise an alarm, when steady and when declining.

    With `only`, just the steady cases whose names hold those words are run.
    """
    steady = {
        "2 groups of 400, alike": lambda _: outcomes([400] * 2, [0.5] * 2),
        "2 groups of 400, at the limit": lambda _: outcomes([400] * 2, [0.5, 0.4]),
        "2 groups of 400, far past it": lambda _: outcomes([400] * 2, [0.5, 0.25]),
        "7 groups of 15 to 1,000": lambda _: outcomes(
            [15, 30, 60, 100, 200, 400, 1000], [0.5, 0.3, 0.5, 0.35, 0.5, 0.4, 0.5]
        ),
        "2 groups of 400, and 5 of 5 to 15": lambda _: outcomes(
            [400, 400, *rng.integers(5, 16, 5)], [0.5, 0.4, *[0.5] * 5]
        ),
        "2 groups, 50 to 2,000 by the month": lambda _: outcomes(
            [int(rng.choice([50, 300, 2000]))] * 2, [0.3, 0.15]
        ),
        "20 findings of 30 a side, from 0 to 25": lambda _: concepts(30, np.linspace(0, 25, 20)),
        "20 findings of 1,000, from 0 to 25": lambda _: concepts(1000, np.linspace(0, 25, 20)),
        "7 findings of 1,000, all near the limit": lambda _: concepts(1000, [5.5] * 7),
        "The same, retrained on fixed images": lambda seed: concepts(1000, [5.5] * 7, seed),
    }
    print("Steady: share of comparisons, and of reviews, with anything new or worse")
    for name, draw in steady.items():
        if only not in name:
            continue
        alarms = []
        for seed in range(int(years)):
            year = [draw(seed) for _ in range(12)]
            for i in range(2, 12):
                both = [auditor.compare(year[j], year[i]) for j in (0, i - 1)]
                alarms.append([each.failed for each in both])
        print(f"  {name}: {np.mean(alarms):.1%}, {np.any(alarms, 1).mean():.1%}", flush=True)
    if only:
        return

    print("A ratio that falls by 0.025 a month from 1, with 2 groups of 1,000: new or worse")
    months, found = (4, 6, 8, 10), []
    for _ in range(int(years)):
        year = [outcomes([1000] * 2, [0.5, 0.5 * (1 - 0.025 * i)]) for i in range(11)]
        found.append(
            [[auditor.compare(year[j], year[i]).failed for j in (0, i - 1)] for i in months]
        )
    for month, (baseline, last) in zip(months, np.mean(found, 0), strict=True):
        print(f"  after {month} months: {baseline:.0%} against the baseline, {last:.0%} the last")


def attack(trials="30"):
    """Print how well someone who holds the images can tell each person's decision from a record.

    They correlate each person's signs with the replicates, and guess by the result. The figure is
    the chance of ranking a person who got the class above one who did not: 50% is guessing.
    """
    for kind in ("pack", "outcome"):
        for size, rate in (
            (MIN_PEOPLE, 0.5),
            (MIN_PEOPLE, 0.25),
            (150, 0.5),
            (1000, 0.5),
            (1000, 0.025),
        ):
            aucs = []
            for _ in range(int(trials)):
                people = Population(rng, 2 * size, 1)
                logits = people.model() + special.ndtri(rate)
                audit = people.audit(logits, outcomes=kind == "outcome")
                signs = person_signs(people.keys.tolist())
                for row in audit.deciding:
                    codes = audit.replicates.get(row.id, {})
                    if not codes.keys() & {"rate_gap", "value"}:
                        continue
                    guess = signs @ np.sum([decode(code) for code in codes.values()], 0)
                    own = people.group == int(row.group)
                    given = logits[:, 0] >= 0
                    u = stats.mannwhitneyu(guess[own & given], guess[own & ~given]).statistic
                    aucs.append(u / (own & given).sum() / (own & ~given).sum())
            result = f"{np.mean(aucs):.0%}" if aucs else "nothing stored"
            print(f"{kind}, groups of {size}, {rate:.1%} get the class: {result} ({len(aucs)})")


def drift(fairface, splits="100"):
    """Print how often drift is found between random splits of faces, some blurred or attacked."""
    import pandas as pd
    import timm
    import torch
    from PIL import Image, ImageFilter

    from auditor.concepts import profiles
    from auditor.config import DataConfig
    from auditor.data.loading import load_data
    from auditor.data.packs import load_pack
    from auditor.data.screening import screen
    from auditor.inference.runner import InferenceRunner
    from auditor.models.loading import open_model
    from auditor.monitoring import shifts
    from auditor.progress import Silent
    from auditor.store.cache import Cache

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    preprocess = {"size": 224} | {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    mean, std = (torch.tensor(preprocess[key]).view(3, 1, 1) for key in ("mean", "std"))

    def attacked(image, steps=(1, 4)):
        x = torch.tensor(np.array(image)).permute(2, 0, 1).float().requires_grad_()
        logits = model(((x / 255 - mean) / std)[None])
        torch.nn.functional.cross_entropy(logits, logits.argmax(1)).backward()
        for step in steps:
            pixels = (x + step * x.grad.sign()).clamp(0, 255).byte().permute(1, 2, 0)
            yield f"FGSM, {step} of 255", Image.fromarray(pixels.numpy())

    table = pd.read_csv(next(Path(fairface).glob("*.csv"))).sample(frac=1, random_state=0)
    table["file"] = [str(Path(fairface, file).resolve()) for file in table.file]
    with tempfile.TemporaryDirectory() as scratch:
        root, quiet = Path(scratch), Silent()
        table[600:].to_csv(root / "pack.csv", index=False)
        for i, file in enumerate(table.file[:600]):
            image = Image.open(file).convert("RGB")
            blurred = image.filter(ImageFilter.GaussianBlur(2))
            for name, each in [("as they are", image), ("blur, 2 px", blurred), *attacked(image)]:
                (root / "batches" / name).mkdir(parents=True, exist_ok=True)
                each.save(root / "batches" / name / f"{i:03}.png", compress_level=1)
        packs = [{"name": name, "path": root / "pack.csv"} for name in ("gender", "race")]
        config = auditor.AuditConfig.parse({"model": {"preprocess": preprocess}, "packs": packs})
        packs = [load_pack(pack, 0, quiet) for pack in config.packs]
        sets = {p.name: load_data(DataConfig(path=p)) for p in sorted(root.glob("batches/*"))}
        for each in sets.values():
            screen([], each, quiet)
        screen(packs, None, quiet)
        with open_model(config.model, model, "cpu") as loaded:
            runner, layers = InferenceRunner(loaded, Cache(root, 5)), loaded.choose_layers(None)
            logits = runner.logits(profiles.one_example_per_person(sets["as they are"], 0), quiet)
            classes = logits.softmax(1).mean(0).argsort(descending=True).tolist()

            def part(name, rows):
                return dataclasses.replace(sets[name], rows=sets[name].rows.iloc[rows])

            for earlier, later in ((300, 300), (300, 50)):
                fired = []
                for _ in range(int(splits)):
                    order = rng.permutation(600)
                    both = [part("as they are", order[:earlier])]
                    both += [part(name, order[-later:]) for name in sets]
                    old, *new = profiles.sensitivities(
                        both, packs, classes, layers, runner, 0, quiet
                    )
                    tests = [shifts.sensitivity_shifts(old, each, 0.05) for each in new]
                    fired.append(
                        [bool(shifts.correct_shifts(each, 0.05).shifted) for each in tests]
                    )
                print(f"{earlier} faces against {later} others, {len(tests[0])} tests:")
                for name, count in zip(sets, np.sum(fired, 0), strict=True):
                    print(f"  {name}: fired in {count} of {splits} splits", flush=True)


def speed(runs="500"):
    """Print how long each command takes on a long history."""
    from auditor.store.ledger import Ledger
    from auditor.store.names import MANIFEST

    def timed(*args):
        def cpu():
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        took = []
        for _ in range(3):
            start = time.perf_counter(), cpu()
            done = subprocess.run([sys.executable, "-m", "auditor", *args], capture_output=True)
            assert done.returncode in (0, 3), done
            took.append((time.perf_counter() - start[0], cpu() - start[1]))
        return "{:.2f} s ({:.2f} s of CPU)".format(*np.median(took, 0))

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        demo = [sys.executable, "-m", "auditor", "demo", "--out", root / "demo"]
        subprocess.run(demo, capture_output=True, check=True)
        config = root / "demo/inputs/audit.toml"
        config.write_text(config.read_text() + "\n[run]\ncache = false\n")
        history, audit = (
            auditor.History(root / "history"),
            auditor.audit(config, sensitivities=True),
        )
        history.add(audit)
        history.promote(name="Benchmark")
        # Copies of the second run stand for the rest, until a real one has a full history to show.
        ledger = Ledger(history.folder)
        for step in (1, 2):
            history.add(audit)
            files = {p.name: p.read_bytes() for p in history.runs[-1].iterdir()}
            del files[MANIFEST]
            for _ in range(len(history.runs), 40 if step == 1 else int(runs)):
                ledger.append(ledger.next_name("review"), files)
        size = sum(path.stat().st_size for path in history.folder.rglob("*"))
        first, last = history.runs[0], history.runs[-1]
        print(f"{len(history.runs)} runs of the demo, with PDFs and annexes: {size / 1e6:.0f} MB")
        compare = ["compare", first, last, "--out", root / "comparison"]
        print("verify:", timed("verify", history.folder))
        print("compare --no-pdf:", timed(*compare, "--no-pdf"))
        print("compare:", timed(*compare))
        print("review --check:", timed("review", "--history", history.folder, "--check"))
        print("run:", timed("run", config, "--out", root / "run"))
        print("review:", timed("review", config, "--history", history.folder))


if __name__ == "__main__":
    commands = (errors, attack, drift, speed)
    {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
