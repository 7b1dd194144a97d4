"""What the first page and the terminal say, for a reader who knows no statistics."""

from dataclasses import dataclass
from typing import TypeVar

from auditor.explain.answers import Answers, same_sides
from auditor.explain.record import (
    Counterfactual,
    ExplainedFinding,
    ExplanationRecord,
    Influence,
    Intervention,
)
from auditor.report.formats import count

MOST_QUOTED = 3  # of the flagged findings that are not explained

STANDING = {
    "flagged": "The audit flagged this gap, so it should be fixed or formally accepted.",
    "inconclusive": "The audit neither flagged this gap nor ruled it out.",
    "clear": "The audit found this gap to be within the policy’s limits, so it may need no fix.",
}

FIX_COMMAND = (
    "The command “auditor fix” tries several corrections, tests the best on other people, and "
    "reports what it costs."
)

Result = TypeVar("Result", Counterfactual, Intervention, Influence)


@dataclass(frozen=True)
class FindingAccount:
    """How much one finding matters, where it comes from, and what would fix it."""

    finding: ExplainedFinding
    size: list[str]
    source: list[str]
    fix: list[str]

    @property
    def answers(self) -> dict[str, list[str]]:
        """The paragraphs that answer each question."""
        return {
            "How much does it matter?": self.size,
            "Where does it come from?": self.source,
            "What would fix it?": self.fix,
        }


@dataclass(frozen=True)
class ExplanationSummary:
    """The explained findings, worst first, and the flagged ones that were left out."""

    accounts: list[FindingAccount]
    worse_unexplained: str | None
    """The sentence of the audit's worst finding, if that is not explained."""
    unexplained: list[str]
    """Sentences that quote or count the other flagged findings that are not explained."""


def summarise_explanation(explanation: ExplanationRecord) -> ExplanationSummary:
    """Word the summary from the record's numbers, so that older explanations get one too."""
    wording, sentences = Answers.of_record(explanation), explanation.flagged_sentences
    accounts = [
        FindingAccount(
            finding,
            size=_size(explanation, finding, wording),
            source=_source(explanation, finding, wording),
            fix=_fix(explanation, finding, wording),
        )
        for finding in explanation.findings
    ]
    left_out = [sentences[id_] for id_ in sentences if id_ in explanation.not_explained]
    worst_is_left_out = next(iter(sentences), None) in explanation.not_explained
    worst = left_out.pop(0) if worst_is_left_out else None
    quoted = left_out[:MOST_QUOTED]
    if rest := len(explanation.not_explained) - worst_is_left_out - len(quoted):
        quoted.append(f"The audit’s report has {count(rest, 'further flagged finding')}.")
    return ExplanationSummary(accounts, worst, quoted)


def _result_for(finding: ExplainedFinding, results: list[Result]) -> Result | None:
    return next((result for result in results if result.finding == finding.id), None)


def _size(explanation: ExplanationRecord, finding: ExplainedFinding, wording: Answers) -> list[str]:
    sentences = [STANDING[finding.verdict]]
    if result := _result_for(finding, explanation.counterfactuals.results):
        sentences.append(wording.counterfactual(result))
    else:
        sentences.append("The auditor could not test how many decisions depend on it.")
    if any(same_sides(each, finding) and not each.separable for each in explanation.layers.results):
        sentences.append(
            "The model was not shown to tell these groups apart, so the simulation and the trial "
            "edit below may say little about them."
        )
    return sentences


def _source(
    explanation: ExplanationRecord, finding: ExplainedFinding, wording: Answers
) -> list[str]:
    training = "The training images were not examined."
    if influence := _result_for(finding, explanation.influence.results):
        training = wording.influence(influence)
    edit = _result_for(finding, explanation.interventions.results)
    if explanation.concepts.skipped or not edit:
        return ["The auditor could not search for parts of the images that matter.", training]
    gap = (edit.rank_gap or edit.gap).before
    return [wording.proxies(finding, explanation.concepts.discovered, gap), training]


def _fix(explanation: ExplanationRecord, finding: ExplainedFinding, wording: Answers) -> list[str]:
    edit = _result_for(finding, explanation.interventions.results)
    influence = _result_for(finding, explanation.influence.results)
    tried = (
        wording.intervention(edit) if edit else "The auditor could not try an edit to the model."
    )
    steps = []
    if influence and influence.confirmed:
        steps.append("check the labels of the training images in the annex and then retrain")
    if edit and edit.outcome == "narrows":
        steps.append("make such an edit")
    if not steps:
        return [tried, f"This report found no fix. {FIX_COMMAND}"]
    advice = f"To reduce the gap, the model’s developers can {', or '.join(steps)}."
    return [tried, f"{advice} They should then audit the changed model.", FIX_COMMAND]
