"""Shows a record in a notebook: as a DataFrame, as a plot and as a few lines of HTML."""

from typing import TYPE_CHECKING, Any

from auditor.record import Finding, Outcome, Record
from auditor.record.base import VERDICTS
from auditor.report import formats
from auditor.report.pages import environment
from auditor.report.summary import summarise

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LABEL_COLUMNS = ("verdict", "waived", "attribute", "group", "versus", "target", "metric")
NUMBER_COLUMNS = ("value", "value_versus", "gap", "gap_low", "gap_high", "rank_gap", "p_adjusted")
COLUMNS = (*LABEL_COLUMNS, *NUMBER_COLUMNS, "reason")
# A shape as well as a colour, for readers who cannot tell the colours apart.
MARKS = {"flagged": ("^", "#b33c12"), "inconclusive": ("o", "#8a6d00"), "clear": ("s", "#00659b")}
FINDINGS_SHOWN = 10


def to_frame(record: Record) -> "pd.DataFrame":
    """Return one row for each finding, indexed by id, with flagged ones first."""
    import pandas as pd

    values = {(o.attribute, o.group, o.metric, o.target): o.value for o in record.outcomes}
    rows: dict[str, dict[str, Any]] = {}
    waived = record.waived
    for row in sorted(record.deciding, key=lambda row: VERDICTS.index(row.verdict or "clear")):
        numbers = _concept_cells(row) if isinstance(row, Finding) else _outcome_cells(row, values)
        shared = {
            name: getattr(row, name)
            for name in ("verdict", "attribute", "group", "target", "reason")
        }
        rows.setdefault(row.id, shared | numbers | {"waived": row.id in waived})
    frame = pd.DataFrame(rows.values(), pd.Index(rows, name="id"), COLUMNS)
    return frame.astype(dict.fromkeys(NUMBER_COLUMNS, float))


def _concept_cells(row: Finding) -> dict[str, Any]:
    """Return the numbers that the report quotes, which may be a subgroup's."""
    part = row.evidence
    cells = {"versus": row.side(part), "rank_gap": part.rank_gap, "p_adjusted": part.p_adjusted}
    if part.rate_gap is None:
        cells |= {"metric": "effect", "gap": part.effect}
    else:
        cells |= {"metric": "decision_rate", "gap": part.rate_gap}
        cells |= {"value": part.rate_group, "value_versus": part.rate_versus}
    low, high = (part.ci if part.rate_gap is None else part.rate_ci) or (None, None)
    return cells | {"gap_low": low, "gap_high": high}


def _outcome_cells(row: Outcome, values: dict[Any, float | None]) -> dict[str, Any]:
    if row.max_multiple:
        return _cells_against_overall(row)
    low, high = row.gap_ci or (None, None)
    best = values.get((row.attribute, row.best_group, row.metric, row.target))
    cells = {
        "versus": row.best_group,
        "metric": row.metric,
        "value": row.value,
        "value_versus": best,
    }
    return cells | {"gap": row.gap, "gap_low": low, "gap_high": high, "p_adjusted": row.p_adjusted}


def _cells_against_overall(row: Outcome) -> dict[str, Any]:
    cells = {"versus": "overall", "metric": row.metric, "value": row.value}
    cells |= {"value_versus": row.overall, "p_adjusted": row.p_adjusted}
    if row.multiple is not None and row.multiple_ci and row.overall:
        gaps = [(each - 1) * row.overall for each in (row.multiple, *row.multiple_ci)]
        cells |= dict(zip(("gap", "gap_low", "gap_high"), gaps, strict=True))
    return cells


def plot(record: Record, most: int) -> "Figure":
    """Plot the gaps and intervals of the `most` worst findings."""
    from matplotlib.figure import Figure

    frame = to_frame(record).dropna(subset="gap")
    frame = frame[frame.group != frame.versus]
    frame = frame.assign(order=frame.verdict.map(VERDICTS.index), size=-frame.gap.abs())
    shown = frame.sort_values(["order", "size"]).head(most)
    # Shares and a model's own units cannot go on one axis.
    panels = [
        (is_share, rows)
        for is_share, rows in shown.groupby(shown.metric.isin(formats.RATES + formats.SMALL_RATES))
    ]
    figure = Figure(figsize=(9, 0.6 + 0.8 * len(panels) + 0.3 * len(shown)), layout="constrained")
    figure.suptitle(f"Verdict: {record.verdict}. {len(shown)} of {len(frame):,} measured gaps")
    heights = [len(rows) + 1 for _, rows in panels]
    axes: Any = (
        figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0] if panels else []
    )
    for ax, (is_share, rows) in zip(axes, panels, strict=True):
        _draw_panel(ax, rows, is_share)
    return figure


def _draw_panel(ax: "Axes", rows: "pd.DataFrame", is_share: bool) -> None:
    scale = 100 if is_share else 1
    for y, row in enumerate(rows.itertuples()):
        marker, colour = MARKS[row.verdict]
        ax.hlines(y, scale * row.gap_low, scale * row.gap_high, colour)
        first = row.verdict not in ax.get_legend_handles_labels()[1]
        ax.plot(scale * row.gap, y, marker, color=colour, label=row.verdict if first else None)
    ax.set_yticks(range(len(rows)), map(_label, rows.itertuples()), parse_math=False)
    ax.set(xlabel="Gap, in percentage points" if is_share else "Gap, in the output’s units")
    ax.set(ylim=(len(rows) - 0.5, -0.5))
    ax.axvline(0, color="#8593a0", linewidth=0.8)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _label(row: Any) -> str:
    what = formats.METRICS.get(row.metric, "output")
    target = f" of {row.target:.20}" if isinstance(row.target, str) else ""
    return f"{row.group:.30} vs {row.versus:.30}: {what}{target}"


def to_html(record: Record) -> str:
    """Return the verdict, the worst findings and the blockers as an HTML fragment."""
    summary = summarise(record)
    page = environment().get_template("notebook.html")
    return page.render(
        record=record, summary=summary, findings=summary.ranked_findings[:FINDINGS_SHOWN]
    )
