"""A Case as its public record."""

from appliance import __version__
from appliance.job import Case
from appliance.landmarks.points import NAMES, Landmark
from appliance.outbox.result import FoundLandmark, Result, Source
from engines.base import Engine


def to_result(case: Case, engine: Engine, degraded: list[str], timings_ms: dict[str, float]) -> Result:
    job, alignment, frame = case.job, case.alignment, case.alignment.frame
    return Result(
        job=job.name,
        status=alignment.status,
        reason=alignment.reason,
        source=Source(series_uid=job.series.uid, slices=len(job.series), excluded=job.series.excluded),
        landmarks={name: _found(alignment.landmarks.get(name)) for name in NAMES},
        head_axes=frame.axes.tolist() if frame else None,
        head_origin_lps_mm=frame.origin.tolist() if frame else None,
        angles_deg=alignment.angles,
        uncertainty_deg=alignment.uncertainty,
        pitch_estimated=alignment.pitch_estimated,
        coverage=case.coverage,
        notes=list(alignment.notes),
        degraded=degraded,
        method="manual" if job.correction else case.settings.method,
        approved_by=job.correction.approved_by if job.correction else None,
        revision=job.revision,
        supersedes=job.supersedes,
        engine=engine.name,
        engine_note=engine.note,
        model=engine.model.identity,
        version=__version__,
        timings_ms=timings_ms,
    )


def _found(landmark: Landmark | None) -> FoundLandmark | None:
    if landmark is None:
        return None
    return FoundLandmark(
        lps_mm=landmark.point.round(3).tolist(),
        confidence=round(landmark.confidence, 3),
        spread_mm=round(landmark.spread_mm, 2),
    )
