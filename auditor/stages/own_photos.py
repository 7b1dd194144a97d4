"""Turns to the user's own photos, unasked, when a shipped pack proves unlike them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditor.config import DataConfig, PackConfig
from auditor.data.image_sets import Pack
from auditor.data.shipped import find_manifest
from auditor.errors import InputError
from auditor.faces import detector
from auditor.faces.pairs import OwnPhotos, TooFewFacesError
from auditor.policy.phrases import plain_name
from auditor.stages.session import Session

log = logging.getLogger("auditor")

COULD = "If the evaluation photos show faces, the audit can also look for a gap in those photos."


@dataclass(frozen=True)
class Fallback:
    """Makes a pack of edited evaluation photos, to stand beside a pack that does not cover them."""

    photos: OwnPhotos
    configs: Sequence[PackConfig]
    data: DataConfig
    session: Session

    def __call__(self, pack: Pack) -> Pack | str:
        """Return the new pack, or else what to tell the user, which may be nothing."""
        shipped = {find_manifest(c.name).name: c for c in self.configs if not c.path}
        if not pack.manifest or shipped[pack.name].within is False:
            return ""
        if self.session.model.max_altered is not None:
            return (
                f'{COULD} Set within = "data" on the pack. That is not done unasked, because the '
                "edited photos would be passed to the model’s function."
            )
        if not self.data.box and not detector.installed():
            return f"{COULD} That takes the face detector: {detector.HOW_TO_INSTALL}"
        result = self._make(pack, shipped[pack.name].limit)
        # A download can fail on one host alone.
        self.session.runner.process_group.check_same("face detector", isinstance(result, str))
        return result

    def _make(self, pack: Pack, limit: int | None) -> Pack | str:
        assert pack.manifest
        try:
            _ = self.photos.detector
        except InputError as error:
            log.warning(str(error))
            return (
                f"{COULD} That takes a face detector, which could not be downloaded. Name a local "
                "copy of it (data.face_detector)."
            )
        try:
            if pack.simulated:
                made = self.photos.recoloured(pack.manifest, limit)
            else:
                made = self.photos.with_faces_of(pack, limit)
        except TooFewFacesError as error:
            return f"The audit could not look for a gap in the evaluation photos instead. {error}"
        log.warning(
            f"The {plain_name(pack.name)} pack is unlike the evaluation photos, so the audit also "
            "tests copies of those photos in which the face is changed."
        )
        return replace(made, name=f"{pack.name} in own photos")
