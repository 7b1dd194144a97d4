"""Gives the annex the impact ratios that privacy keeps out of the report, since a law may ask."""

from collections.abc import Sequence

import numpy as np

from auditor.outcomes.arguments import AssessArguments
from auditor.outcomes.estimates import GroupEstimates, estimate
from auditor.outcomes.groups import Grouping, encode_groups
from auditor.record import Outcome
from auditor.record.annex import ImpactRow, ImpactTable
from auditor.tasks.recorded import SCORING_RATES

IMPACT_METRICS = ("selection_rate", *SCORING_RATES)


@np.errstate(divide="ignore", invalid="ignore")  # an empty group has no rate
def withheld_tables(outcomes: Sequence[Outcome], arguments: AssessArguments) -> list[ImpactTable]:
    """Return in full each table of impact ratios in which some row is withheld."""
    wanted = {
        (o.attribute, o.metric) for o in outcomes if o.withheld and o.metric in IMPACT_METRICS
    }
    if not wanted:
        return []
    predictions, people = arguments["predictions"], arguments["subjects"]
    metrics, tables = predictions.metrics(predictions.per_example()), []
    for column in encode_groups(arguments["groups"], len(people), {}):
        if asked := [metric for metric in metrics if (column.attribute, metric.name) in wanted]:
            grouping = Grouping(column, np.arange(len(people)), people)
            tables += [_table(estimate(metric, grouping), grouping) for metric in asked]
    return tables


def _table(rates: GroupEstimates, grouping: Grouping) -> ImpactTable:
    highest = float(rates.value[rates.testable].max(initial=0))
    groups = zip(grouping.names, rates.people.tolist(), rates.value.tolist(), strict=True)
    rows = [
        ImpactRow(name, int(people), rate, rate / highest if highest else None)
        for name, people, rate in groups
        if people
    ]
    return ImpactTable(grouping.attribute, rates.metric, rows)
