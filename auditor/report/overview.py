"""Lays out page one's picture: a grid with a row for each attribute and a column for each class."""

import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass

from auditor.record import Outcome, Record, Verdict, overall
from auditor.report.findings import FindingSummary
from auditor.report.formats import METRICS, SMALL_RATES, count, label
from auditor.report.summary import Summary
from auditor.tasks.recorded import SCORING_RATES

MOST_ROWS, MOST_COLUMNS = 6, 11
# In the picture's own units, of which 10 make one em.
WIDTH, LABEL_WIDTH, WIDEST_CELL, HEAD_HEIGHT, ROW_HEIGHT, LETTER_WIDTH = 610, 80, 130, 22, 16, 4.8
ACCURACY = ""  # the column for the checks of mistakes that concern no single class


@dataclass(frozen=True)
class Cell:
    """The findings for one attribute and class."""

    verdict: Verdict | None
    """The worst of their verdicts. None if nothing was tested."""
    flagged: int


@dataclass(frozen=True)
class Overview:
    """The grid. Rows and columns beyond what fits are merged into a last one."""

    columns: list[str]
    rows: list[tuple[str, list[Cell]]]

    @property
    def cell_width(self) -> float:
        return round(min(WIDEST_CELL, (WIDTH - LABEL_WIDTH) / len(self.columns)), 1)

    @property
    def height(self) -> int:
        return HEAD_HEIGHT + ROW_HEIGHT * len(self.rows)

    def heading(self, name: str) -> list[str]:
        """Break a column's name into the two lines that fit above it."""
        width = int(self.cell_width / LETTER_WIDTH)
        if len(lines := textwrap.wrap(name, width)) > 2:
            return [lines[0], f"{lines[1][: width - 1]}…"]
        return lines

    @property
    def description(self) -> str:
        """The whole grid in words, for a reader who cannot see it."""
        sentences = []
        for name, cells in self.rows:
            states = (cell.verdict or "not tested" for cell in cells)
            pairs = (
                f"{column} {state}" for column, state in zip(self.columns, states, strict=True)
            )
            sentences.append(f"{name}: {', '.join(pairs)}.")
        return " ".join(sentences)


def overview(record: Record, summary: Summary) -> Overview | None:
    """Arrange every finding in the grid, with the worst classes first. None if there are none."""
    found: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
    for attribute in summary.attributes:
        for finding in attribute.all_findings:
            found[attribute.name, _column(record, finding)].append(finding.verdict)
    if not found:
        return None
    flags: Counter[str] = Counter()
    doubts: Counter[str] = Counter()
    for (_, column), verdicts in found.items():
        flags[column] += verdicts.count("flagged")
        doubts[column] += verdicts.count("inconclusive")
    classes = sorted(flags.keys() - {ACCURACY}, key=lambda c: (-flags[c], not doubts[c], c))
    last = [("Mistakes overall", [ACCURACY])] if ACCURACY in flags else []
    if untested := len(record.method.untested):
        last.append((f"{untested:,} not tested", []))
    named = [(summary.scale.name(name), [name]) for name in classes]
    columns = [*_merge_rest(named, MOST_COLUMNS - len(last)), *last]
    attributes = [(label(name), [name]) for name in dict.fromkeys(name for name, _ in found)]

    def cell(names: list[str], targets: list[str]) -> Cell:
        verdicts = [v for name in names for t in targets for v in found.get((name, t), [])]
        return Cell(overall(verdicts) if verdicts else None, verdicts.count("flagged"))

    rows = [
        (title, [cell(names, targets) for _, targets in columns])
        for title, names in _merge_rest(attributes, MOST_ROWS)
    ]
    return Overview([title for title, _ in columns], rows)


def _column(record: Record, finding: FindingSummary) -> str:
    row = finding.row
    if isinstance(row, Outcome) and row.metric == "selection_rate" and not row.target:
        return (record.outcome_overview and record.outcome_overview.favourable) or "Selected"
    if isinstance(row, Outcome) and row.metric in SCORING_RATES:
        return f"{SCORING_RATES[row.metric].capitalize()} scores"
    if isinstance(row, Outcome) and row.metric in SMALL_RATES:
        return METRICS[row.metric].capitalize()
    return row.target or ACCURACY


def _merge_rest(items: list[tuple[str, list[str]]], most: int) -> list[tuple[str, list[str]]]:
    if len(items) <= most:
        return items
    rest = [key for _, keys in items[most - 1 :] for key in keys]
    return [*items[: most - 1], (count(len(rest), "other"), rest)]
