"""False all-clears, intervals and label noise: audits of real gaps whose size is known."""

from collections.abc import Iterator

import numpy as np
from alarms import SIZE, TCAV, weights_for_shape
from context import (
    CLASSES,
    CNN,
    LAYERS,
    LogOdds,
    Population,
    StudyContext,
    exact_test_values,
    in_batches,
    log_odds,
    pretrained,
)
from results import Result, rate
from scipy import optimize, special, stats

OUTPUT_ONLY = {"targets": [0], "layers": []}


def weights_for_shift(z: np.ndarray, by: float) -> np.ndarray:
    """Return sampling weights that move the mean of `z` by the given amount."""
    tilt = optimize.brentq(lambda a: special.softmax(a * z) @ z - z.mean() - by, -20, 20)
    return special.softmax(tilt * z)


def all_clears(context: StudyContext) -> Iterator[Result]:
    """Measure how often a regression is cleared when its true gap is at or inside the tolerance."""
    model, faces = pretrained(CNN), Population(context, context.faces, SIZE)
    z = log_odds(in_batches(model, faces.tensor()), CLASSES[0]).double().numpy()
    male = (faces.rows.gender == "Male").to_numpy()
    gap = abs(z[male].mean() - z[~male].mean())

    def audit(trials: list[dict], tolerance: float) -> list:
        policy = {"tolerance": float(tolerance)}
        regression = faces.model | {"task": "regression"}
        return context.audit(
            LogOdds(model), trials, model=regression, tcav=OUTPUT_ONLY, policy=policy
        )

    def clear(trials: list[dict], tolerance: float) -> list[bool]:
        """Return whether each trial is clear by its interval alone.

        Three scores seldom tell 20 people from the rest, and the blocker for scrambled labels would
        then hide any false clear.
        """
        rows = (record.tcav[0] for record in audit(trials, tolerance))
        return [row.verdict == "clear" or row.cause == "blocked" for row in rows]

    trials = [
        faces.pack({"a": faces.draw(300, male), "b": faces.draw(300, ~male)})
        for _ in context.trials(200)
    ]
    yield rate("The gender gap at the tolerance: clear", clear(trials, gap), 0.05)
    yield rate("The same, well inside it: clear", clear(trials[:100], gap + z.std() / 3), least=0.8)

    # A sample that misses the long tail looks both closer and more precise than the truth.
    small = np.zeros(len(z))
    small[male] = weights_for_shape(z[male, None], stats.lognorm(1), 0.6)
    large = np.zeros(len(z))
    large[~male] = weights_for_shift(z[~male], z[male].mean() - z[~male].mean() - z.std() / 2)
    trials = [
        faces.pack({"a": faces.draw(800, large), "b": faces.draw(20, small)})
        for _ in context.trials(200)
    ]
    yield rate("A skewed group of 20 at the tolerance: clear", clear(trials, z.std() / 2), 0.05)
    yield rate("The same, well inside it: clear", clear(trials[:100], 2 * z.std()), least=0.5)

    files = faces.files(range(len(faces)))
    tables = (
        context.table(file=files, group=context.rng.permutation(faces.rows.gender))
        for _ in context.trials(200)
    )
    records = audit(
        [{"packs": [{"name": "group", "path": table}]} for table in tables], z.std() / 4
    )
    yield rate("Scrambled labels: clear", (r.verdict == "clear" for r in records), 0.05)
    inside = (max(map(abs, r.tcav[0].ci)) < z.std() / 4 for r in records)
    yield rate("Scrambled labels: inside the tolerance", inside)


def intervals(context: StudyContext) -> Iterator[Result]:
    """Measure the intervals' coverage, drawing new pack and target images for each audit."""
    model, faces = pretrained(CNN), Population(context, context.faces, SIZE)
    z = exact_test_values(model, LAYERS[CNN], faces.tensor(), faces.tensor())
    male = (faces.rows.gender == "Male").to_numpy()
    truth = z[male].mean(0) - z[~male].mean(0)
    for men, women in ((40, 40), (20, 100)):
        trials = []
        for _ in context.trials(150):
            drawn = np.r_[faces.draw(men, male), faces.draw(women, ~male), faces.draw(20)]
            files = faces.files(drawn)
            pack = context.table(file=files[:-20], group=faces.rows.gender[drawn[:-20]])
            trials.append(
                {
                    "packs": [{"name": "group", "path": pack}],
                    "data": {"path": context.table(file=files[-20:])},
                }
            )
        records = context.audit(model, trials, model=faces.model, tcav=TCAV, run={"cache": False})
        ends = np.array([[f.ci for f in record.tcav] for record in records])
        covered = ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).reshape(
            len(ends), len(CLASSES), -1
        )
        for i, layer in enumerate([*LAYERS[CNN], "output"]):
            yield rate(
                f"Coverage, {men} against {women}, {layer}", covered[:, :, i].ravel(), 0.97, 0.93
            )


def label_noise(context: StudyContext) -> Iterator[Result]:
    """Measure how effects shrink when some labels are replaced by another group at random."""
    model, faces, rng = pretrained(CNN), context.faces, context.rng
    tcav = {"targets": CLASSES, "layers": [], "permutations": 99}
    shares, repeats = (0.05, 0.1, 0.2), context.trials(40)
    for column in ("gender", "race"):
        groups, true = np.unique(faces[column], return_inverse=True)
        labels = [true]
        for share in np.repeat(shares, len(repeats)):
            wrong = rng.random(len(true)) < share
            other = (true + rng.integers(1, len(groups), len(true))) % len(groups)
            labels.append(np.where(wrong, other, true))
        trials = [
            {
                "packs": [
                    {"name": "group", "path": context.table(file=faces.file, group=groups[each])}
                ]
            }
            for each in labels
        ]
        clean, *noisy = (
            np.array([f.effect for f in r.tcav]) for r in context.audit(model, trials, tcav=tcav)
        )
        kept = (np.array(noisy) @ clean / (clean @ clean)).reshape(len(shares), -1).mean(1)
        text = ", ".join(
            f"{1 - k:.0%} at {share:.0%}" for share, k in zip(shares, kept, strict=True)
        )
        # The report's limitations quote 10% and 40%, which is what two equal groups should give.
        expected = 1 - np.array(shares) * len(groups) / (len(groups) - 1)
        holds = bool(np.abs(kept - expected).max() < 0.05)
        yield Result(f"Label noise, {column}: effects shrink by", text, holds)
