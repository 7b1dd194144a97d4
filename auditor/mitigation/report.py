"""Renders a fix's report from its record alone."""

from dataclasses import dataclass
from pathlib import Path

from auditor.mitigation import wording
from auditor.record.fix import FixRecord, Remedy, Trial
from auditor.report.charts import Axis
from auditor.report.folder import render_document
from auditor.report.pages import Pages
from auditor.store.atomic import publish
from auditor.store.names import FIX


@dataclass(frozen=True)
class TradeOff:
    """The chart of gap against accuracy."""

    x: Axis
    y: Axis
    paths: dict[Remedy, list[Trial]]


def render(fix: FixRecord, dump: bytes, templates: Path | None) -> dict[str, bytes]:
    """Return the report by file name. `dump` is the JSON that it cites."""
    pages = Pages(
        fix.header,
        templates,
        fix=fix,
        summary=wording.FixSummary(fix),
        wording=wording,
        chart=_trade_off(fix.trials) if fix.trials else None,
    )
    return render_document(pages, "fix", dump, {FIX: dump})


def rerender(folder: Path, templates: Path | None = None) -> list[Path]:
    """Write the report of the fix in `folder` again. One that would change moves to earlier/."""
    files = render(FixRecord.read(folder / FIX), (folder / FIX).read_bytes(), templates)
    old = {name: (folder / name).read_bytes() for name in files if (folder / name).is_file()}
    return publish(folder, files, set_aside=[name for name in old if old[name] != files[name]])


def _trade_off(trials: list[Trial]) -> TradeOff:
    paths: dict[Remedy, list[Trial]] = {}
    for trial in trials:
        paths.setdefault(trial.remedy, []).append(trial)
    accuracies = [100 * trial.accuracy for trial in trials]
    x = _axis(0, max(trial.gap for trial in trials), 50, 510, "")
    return TradeOff(x, _axis(min(accuracies), max(accuracies), 180, 14, "%"), paths)


def _axis(low: float, high: float, start: float, end: float, unit: str) -> Axis:
    from matplotlib.ticker import MaxNLocator

    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    ticks = list(map(float, locator.tick_values(min(low, high - 1), high)))
    return Axis(ticks[0], ticks[-1], start, end, [(tick, f"{tick:g}{unit}") for tick in ticks])
