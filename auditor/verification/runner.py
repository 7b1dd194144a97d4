"""An audit of a face embedding model, from top to bottom."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from auditor.config import AuditConfig
from auditor.data import summaries
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.errors import InputError
from auditor.models.base import Model
from auditor.models.devices import device_name
from auditor.nouns import IMAGE
from auditor.policy import blockers
from auditor.progress import Progress
from auditor.record import Blocker, PackSummary, Run
from auditor.record.annex import Annex
from auditor.report.audit_record import AuditRecord
from auditor.stages.provenance import Provenance, versions
from auditor.stages.session import Session
from auditor.verification import checks
from auditor.verification.face_sets import FaceSet, load_face_sets
from auditor.verification.mates import Mates
from auditor.verification.recording import Measurement, build_record, fixed_threshold
from auditor.verification.settings import Matching
from auditor.verification.tone import tone_shift


def audit_embeddings(config: AuditConfig, session: Session, progress: Progress) -> AuditRecord:
    """Audit the session's model. Its embeddings go no further than the cache."""
    model, runner, matching = session.model, session.runner, Matching.of(config)
    if model.modality.noun != IMAGE or model.task.width < 2:
        raise InputError(
            "Verification needs a model that gives an embedding for an image, and this one gives "
            f"{model.task.width:,} for {model.modality.noun.indefinite}. For a function, set "
            "model.dimensions to the length of its embeddings."
        )
    provenance = Provenance.of(config, model.task, session.live_type)
    layers = model.choose_layers(config.tcav.layers)
    sets = load_face_sets(config, session, progress)

    examples = [examples_of(each.photos.used) for each in sets]
    values = [runner.logits(each, progress).float().to(model.device) for each in examples]
    progress.say("Comparing faces")
    compared = [sets[0].compare(values[0], matching)]
    # The other sets keep the pairs that match at the first one's threshold.
    settled = matching.at(fixed_threshold(compared[0], matching, config.policy.alpha).value)
    compared += [each.compare(v, settled) for each, v in zip(sets[1:], values[1:], strict=True)]
    measured = Measurement.of(compared, matching, config.policy.alpha)
    measured.blockers += _check_setup(model, sets, values[0])

    if sets[-1].simulated:
        measured.tone_shift = tone_shift(
            sets[-1].photos.used, values[-1], settled, config.policy.alpha
        )
    mates = Mates(model, sets[0], compared[0], values[0], matching, config.run.seed)
    measured.sensitivities = mates.test_concepts(sets, compared, layers, config, progress)
    measured.attribution, samples = mates.draw_maps(layers, config.attribution, progress)

    audited = sorted({example for each in examples for example in each})
    return build_record(
        measured,
        provenance,
        model.summary(provenance.model_name, runner.outputs_sha256(audited, progress)),
        summaries.summarise_images(sets[0].photos) if config.data else None,
        [
            _summarise_pack(each.photos, each.match)
            for each in sets
            if isinstance(each.photos, Pack)
        ],
        Run(
            seed=provenance.seed,
            device=device_name(model.device),
            precision=model.precision,
            batch_size=model.batch_size,
            seconds=round(session.lap(), 1),
            versions=versions(),
        ),
        Annex(samples, [row for each in sets for row in summaries.exclusions(each.photos)]),
    )


def _check_setup(model: Model, sets: Sequence[FaceSet], values: Tensor) -> Iterator[Blocker]:
    if model.untrained:
        yield blockers.random_weights()
    elif np.ptp(values.cpu().numpy(), axis=0).max() == 0:
        yield blockers.flat_scores(0, IMAGE)
    yield from model.modality.blockers([each.photos for each in sets], None)
    for pack in (each.photos for each in sets):
        if isinstance(pack, Pack) and pack.manifest and not pack.representative:
            yield checks.unlike_inputs(pack.name)


def _summarise_pack(pack: Pack, match: list[str]) -> PackSummary:
    """Summarise a pack without the notes on power, which are about concept tests."""
    notes = summaries.summarise_images(pack).notes
    return summaries.summarise_pack(pack, None).model_copy(update={"notes": notes, "match": match})
