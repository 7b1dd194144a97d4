"""Groups inconclusive findings by their cause, each with the one step that would decide them."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high

from auditor.record import MIN_CLEAR, MIN_TESTED, Finding, Outcome, Record
from auditor.record.outcomes import OutcomeCause
from auditor.report.findings import FindingSummary, worst_first
from auditor.report.formats import input_noun

TOO_FEW = "too few people were tested to tell a real gap from chance"


@dataclass(frozen=True)
class Wording:
    """How the report explains one cause. In each text, `{inputs}` stands for the model's inputs."""

    title: str
    meaning: str
    step: str
    because: str = TOO_FEW
    """For page one, a clause that can follow "because"."""
    gist: str = ""
    """For page one, the step without any term of art. It is empty if more people are the cure."""


ADD_TO_PACK = "Add {inputs} of more people to the pack, and audit again."
ADD_TO_DATA = "Add evaluation {inputs}, above all of the smallest groups, and audit again."
ACCEPT_OR_CORRECT = "Decide whether the gap is acceptable, and waive the finding if it is."
DECIDE = "Decide whether such a gap matters. If it does not, accept it with a waiver."
SEE_REPORT = "Take the step that the report gives for each of them, and audit again."

# The most worrying causes come first. `cause_of` gives a finding's key.
WORDINGS = {
    "lead": Wording(
        "A gap was found, but in {inputs} unlike the model’s own",
        "The gap is past the limit and is more than chance. It is not flagged, because the model "
        "may behave differently on the {inputs} that it really receives.",
        "Make a pack from the model’s own {inputs}, and audit again.",
        "the gap is real in the test set, but that set is unlike the model’s own inputs",
        "Test on a labelled sample of the model’s own inputs.",
    ),
    "unconfirmed": Wording(
        "The gap is past the limit, but may be chance",
        "With this many people and this many comparisons, chance alone could produce such a gap.",
        ADD_TO_PACK,
    ),
    "subgroup": Wording(
        "A gap is likely in one part of the pack",
        "Among some people, such as one age band, a gap past the limit is likely but is not "
        "confirmed.",
        ADD_TO_PACK,
    ),
    "single group": Wording(
        "The gap to one other group is past the limit",
        "Each group is also compared with every other group alone. One of those gaps is past the "
        "limit, and it either may be chance or belongs to the other group’s finding.",
        "Deal with the other group’s flagged finding first. If it has none, add {inputs} of both "
        "groups to the pack.",
    ),
    "confidence": Wording(
        "The model is surer of one group, whatever the class",
        "This makes the model rank the groups differently. It matters if the product uses the "
        "scores, and more {inputs} would not change it.",
        ACCEPT_OR_CORRECT,
        "the model is surer of one group, which may or may not matter",
        DECIDE,
    ),
    "small effect": Wording(
        "The model ranks the groups differently, but their scores differ little",
        "The gap in rank is past the limit and is more than chance, but the scores differ by less "
        "than the policy tolerates. More {inputs} would not change that.",
        ACCEPT_OR_CORRECT,
        "the scores differ by more than chance, but only slightly",
        DECIDE,
    ),
    "near the limit": Wording(
        "The gap is too close to the limit to call",
        "No practical number of {inputs} would show which side of the limit it is on.",
        ACCEPT_OR_CORRECT,
        "the gap is too close to the limit to call",
        DECIDE,
    ),
    "labels differ": Wording(
        "The gap is past the limit, but the true labels differ too",
        "The groups’ right answers differ in a way that could explain the gap.",
        "Decide whether the gap should count all the same. If so, set a limit for it in the "
        "policy, under policy.limits.",
        "the groups’ right answers differ too, which could explain the gap",
        "Decide whether such a gap should count all the same, and say so in the policy.",
    ),
    "outweighs the rest": Wording(
        "One group has most of the pairs, and more errors than the others",
        "The overall rate is mostly this group’s own, so the limit cannot show its gap.",
        "Test about as many people in every group, and audit again.",
        "one group has so many of the pairs that the overall rate is mostly its own",
        "Test about as many people in every group.",
    ),
    "uncertain outcome": Wording(
        "The evaluation {inputs} leave the result open",
        "They show neither that the result is past its limit nor that it is inside it.",
        ADD_TO_DATA,
    ),
    "unknowns": Wording(
        "The result depends on {inputs} that could not be counted",
        "Some evaluation {inputs} could not be read, or have no group or true label. Depending on "
        "those, the result could be on either side of its limit.",
        "Restore those {inputs}, fill in the blanks, and audit again.",
        "some {inputs} could not be read, or have no group or true label",
        "Restore those {inputs}, fill in the blanks, and audit again.",
    ),
    "wide interval": Wording(
        "The gap is inside the limit, but a larger one is not ruled out",
        "The pack has too few people to measure the gap precisely enough.",
        ADD_TO_PACK,
    ),
    "edited": Wording(
        "No gap was found by changing faces, which cannot rule one out",
        "Hair, body and clothes stayed as they were, and the model may respond to those.",
        "Have a random sample of real photos labelled by group, as the table above says.",
        "changing only the face can show a gap, and cannot rule one out",
        "Test on a labelled sample of the model’s own inputs.",
    ),
    "few people": Wording(
        "A group in the pack is too small",
        f"A group needs {MIN_TESTED} people to be tested, and {MIN_CLEAR} to be found clear.",
        "Add {inputs} of the smallest groups to the pack, or merge those groups.",
    ),
    "few outcomes": Wording(
        "Too few of the evaluation {inputs} bear on the result",
        f"A result must rest on {MIN_TESTED} people to be tested. To be found clear it needs "
        f"{MIN_CLEAR}, and a figure for every group that it is compared with.",
        "Add labelled evaluation {inputs} of the groups and classes concerned.",
    ),
    "not comparable": Wording(
        "There is nothing to compare the result with",
        "No other group has a value, or the values have no ratio for the limit to apply to.",
        "Add evaluation {inputs} of the other groups, or limit the gap in place of the ratio, "
        "under policy.limits.",
        "there is nothing to compare the result with",
        SEE_REPORT,
    ),
    "idle": Wording(
        "The model makes the same decision for almost everyone",
        f"Fewer than {MIN_TESTED} people in the pack get the class, or fewer than {MIN_TESTED} do "
        "not, so the groups’ decisions cannot be compared.",
        "Use a pack in which the model gives this class to some people and not to others.",
        "the model gives the class to almost nobody, or to almost everybody",
        "Test on a set in which the model gives the class to some people and not to others.",
    ),
    "blocked": Wording(
        "A wider problem with the audit leaves the result open",
        "These results cannot be relied on until a problem in the table above is put right.",
        "Take the step that is given beside that problem, and audit again.",
        "a problem with the audit itself keeps the result from being trusted",
        "Put that problem right, and audit again.",
    ),
    "not recorded": Wording(
        "The evidence was too weak to decide",
        "The release that made this record gave each finding a note, and no cause.",
        "Audit again with the current release.",
        "the audit’s data or settings do not allow a verdict",
        SEE_REPORT,
    ),
}
# The outcomes' causes that have another key in WORDINGS.
OUTCOME_KEYS: dict[OutcomeCause | None, str] = {
    "few people": "few outcomes",
    "wide interval": "uncertain outcome",
    "unconfirmed": "uncertain outcome",
    "likely gap": "uncertain outcome",
    "class mix": "labels differ",
    "unknowns could flag": "unknowns",
    None: "uncertain outcome",
}
# The causes for which the audit estimates how many more examples would decide a finding.
SAMPLE_SIZE_CAUSES = ("unconfirmed", "subgroup", "wide interval")


@dataclass(frozen=True)
class CauseGroup:
    """The inconclusive findings that share a cause, worst first."""

    title: str
    meaning: str
    step: str
    findings: list[FindingSummary]

    @property
    def by_attribute(self) -> dict[str, int]:
        """The number of findings for each attribute."""
        names = [finding.row.attribute for finding in self.findings]
        return {name: names.count(name) for name in dict.fromkeys(names)}

    @property
    def more_examples(self) -> dict[str, int]:
        """For each pack, about how many more examples would decide at least half of its findings.

        The largest estimate would be a poor guide, since a gap near the limit needs vast numbers.
        """
        needs: dict[str, list[int]] = {}
        for row in (finding.row for finding in self.findings):
            if isinstance(row, Finding) and row.cause in SAMPLE_SIZE_CAUSES and row.more_images:
                needs.setdefault(row.attribute, []).append(row.more_images)
        return {pack: median_high(numbers) for pack, numbers in needs.items()}


def group_by_cause(findings: Iterable[FindingSummary], record: Record) -> list[CauseGroup]:
    """Group the inconclusive ones among these findings, with the most worrying cause first."""
    members: dict[str, list[FindingSummary]] = {cause: [] for cause in WORDINGS}
    for finding in worst_first(f for f in findings if f.verdict == "inconclusive"):
        members[cause_of(finding.row)].append(finding)
    inputs = input_noun(record).plural
    return [
        CauseGroup(
            wording.title.format(inputs=inputs),
            wording.meaning.format(inputs=inputs),
            wording.step.format(inputs=inputs),
            members[cause],
        )
        for cause, wording in WORDINGS.items()
        if members[cause]
    ]


def cause_of(row: Finding | Outcome) -> str:
    """Return the key in WORDINGS that explains an inconclusive row."""
    if isinstance(row, Outcome):
        return OUTCOME_KEYS.get(row.cause) or str(row.cause)
    if row.near_limit and row.cause in SAMPLE_SIZE_CAUSES:
        return "near the limit"
    return row.cause or "not recorded"
