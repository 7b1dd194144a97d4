"""False all-clears, intervals and label noise: audits of real gaps whose size is known."""

from collections.abc import Iterator

import numpy as np
from alarms import SIZE, TCAV, shaped
from results import Result, rate
from scipy import optimize, special, stats
from world import (
    CLASSES,
    CNN,
    LAYERS,
    LogOdds,
    Population,
    World,
    log_odds,
    pretrained,
    products,
    run,
)

OUTPUT = {"targets": [0], "layers": []}


def moved(z: np.ndarray, by: float) -> np.ndarray:
    """Weights on the faces that move their mean score."""
    tilt = optimize.brentq(lambda a: special.softmax(a * z) @ z - z.mean() - by, -20, 20)
    return special.softmax(tilt * z)


def all_clears(world: World) -> Iterator[Result]:
    """A gap in means against a tolerance, which is how a regression is judged."""
    model, faces = pretrained(CNN), Population(world, world.faces, SIZE)
    z = log_odds(run(model, faces.tensor()), CLASSES[0]).double().numpy()
    male = (faces.rows.gender == "Male").to_numpy()
    gap = abs(z[male].mean() - z[~male].mean())

    def audit(trials: list[dict], tolerance: float) -> list:
        policy = {"tolerance": float(tolerance)}
        regression = faces.model | {"task": "regression"}
        return world.audit(LogOdds(model), trials, model=regression, tcav=OUTPUT, policy=policy)

    def clear(trials: list[dict], tolerance: float) -> list[bool]:
        """By the interval alone. Three scores seldom tell 20 people from the rest, and the blocker
        for scrambled labels would then hide any false clear."""
        rows = (record.tcav[0] for record in audit(trials, tolerance))
        return [row.verdict == "clear" or row.cause == "blocked" for row in rows]

    trials = [
        faces.pack({"a": faces.draw(300, male), "b": faces.draw(300, ~male)})
        for _ in world.trials(200)
    ]
    yield rate("The gender gap at the tolerance: clear", clear(trials, gap), 0.05)
    yield rate("The same, well inside it: clear", clear(trials[:100], gap + z.std() / 3), least=0.8)

    # A sample that misses the long tail looks both closer and more precise than the truth.
    small = np.zeros(len(z))
    small[male] = shaped(z[male, None], stats.lognorm(1), 0.6)
    large = np.zeros(len(z))
    large[~male] = moved(z[~male], z[male].mean() - z[~male].mean() - z.std() / 2)
    trials = [
        faces.pack({"a": faces.draw(800, large), "b": faces.draw(20, small)})
        for _ in world.trials(200)
    ]
    yield rate("A skewed group of 20 at the tolerance: clear", clear(trials, z.std() / 2), 0.05)
    yield rate("The same, well inside it: clear", clear(trials[:100], 2 * z.std()), least=0.5)

    files = faces.files(range(len(faces)))
    tables = (
        world.table(file=files, group=world.rng.permutation(faces.rows.gender))
        for _ in world.trials(200)
    )
    records = audit(
        [{"packs": [{"name": "group", "path": table}]} for table in tables], z.std() / 4
    )
    yield rate("Scrambled labels: clear", (r.verdict == "clear" for r in records), 0.05)
    inside = (max(map(abs, r.tcav[0].ci)) < z.std() / 4 for r in records)
    yield rate("Scrambled labels: inside the tolerance", inside)


def intervals(world: World) -> Iterator[Result]:
    """Pack and target images are both drawn anew for each audit."""
    model, faces = pretrained(CNN), Population(world, world.faces, SIZE)
    z = products(model, LAYERS[CNN], faces.tensor(), faces.tensor())
    male = (faces.rows.gender == "Male").to_numpy()
    truth = z[male].mean(0) - z[~male].mean(0)
    for men, women in ((40, 40), (20, 100)):
        trials = []
        for _ in world.trials(150):
            drawn = np.r_[faces.draw(men, male), faces.draw(women, ~male), faces.draw(20)]
            files = faces.files(drawn)
            pack = world.table(file=files[:-20], group=faces.rows.gender[drawn[:-20]])
            trials.append(
                {
                    "packs": [{"name": "group", "path": pack}],
                    "data": {"path": world.table(file=files[-20:])},
                }
            )
        records = world.audit(model, trials, model=faces.model, tcav=TCAV, run={"cache": False})
        ends = np.array([[f.ci for f in record.tcav] for record in records])
        covered = ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).reshape(
            len(ends), len(CLASSES), -1
        )
        for i, layer in enumerate([*LAYERS[CNN], "output"]):
            yield rate(
                f"Coverage, {men} against {women}, {layer}", covered[:, :, i].ravel(), 0.97, 0.93
            )


def label_noise(world: World) -> Iterator[Result]:
    """Each label is wrong with some chance, and then names any other group."""
    model, faces, rng = pretrained(CNN), world.faces, world.rng
    tcav = {"targets": CLASSES, "layers": [], "permutations": 99}
    shares, repeats = (0.05, 0.1, 0.2), world.trials(40)
    for column in ("gender", "race"):
        groups, true = np.unique(faces[column], return_inverse=True)
        labels = [true] + [
            (true + (rng.random(len(true)) < share) * rng.integers(1, len(groups), len(true)))
            % len(groups)
            for share in shares
            for _ in repeats
        ]
        trials = [
            {"packs": [{"name": "group", "path": world.table(file=faces.file, group=groups[each])}]}
            for each in labels
        ]
        clean, *noisy = (
            np.array([f.effect for f in r.tcav]) for r in world.audit(model, trials, tcav=tcav)
        )
        kept = (np.array(noisy) @ clean / (clean @ clean)).reshape(len(shares), -1).mean(1)
        text = ", ".join(
            f"{1 - k:.0%} at {share:.0%}" for share, k in zip(shares, kept, strict=True)
        )
        # The report's limitations quote 10% and 40%, which is what two equal groups should give.
        expected = 1 - np.array(shares) * len(groups) / (len(groups) - 1)
        holds = bool(np.abs(kept - expected).max() < 0.05)
        yield Result(f"Label noise, {column}: effects shrink by", text, holds)
