"""The one chain from a series to its finished folder. `align`, `serve`, `demo` and `bench` all run it."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from PIL.Image import Image

from appliance.alignment.align import align_head
from appliance.alignment.coverage import measure_coverage
from appliance.alignment.manual import manual_alignment
from appliance.alignment.outcome import Alignment
from appliance.alignment.sibling import share_frame
from appliance.dicomout.reformats import write_reformats
from appliance.errors import Refusal
from appliance.geometry.volume import Volume
from appliance.intake.pixels import read_volume
from appliance.intake.series import Series
from appliance.job import Case, Job
from appliance.landmarks.cavity import find_cavity
from appliance.landmarks.head_range import head_slices, no_head, survey_slices
from appliance.outbox.result import Result
from appliance.outbox.summary import to_result
from appliance.render.products import write_3d
from appliance.render.renderer import Renderer, RenderError
from appliance.report.evidence import gather_evidence
from appliance.report.products import write_report
from appliance.settings import JobSettings
from engines.base import Engine


class Stages:
    """Announces and times the stages of one job."""

    def __init__(self, on_stage: Callable[[str], None]) -> None:
        self._on_stage = on_stage
        self.timings_ms: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str, *, announce: bool = True) -> Iterator[None]:
        if announce:
            self._on_stage(name)
        began = time.perf_counter()
        try:
            yield
        finally:
            self.timings_ms[name] = round(1000 * (time.perf_counter() - began), 1)


def run_job(
    job: Job,
    folder: Path,
    engine: Engine,
    renderer: Renderer,
    settings: JobSettings,
    on_stage: Callable[[str], None] = lambda name: None,
) -> Result:
    """Fills the empty `folder`. `on_stage` is called in this thread, and may raise to abandon the job."""
    stage = Stages(on_stage)
    degraded: list[str] = []
    views: dict[str, Image] = {}
    evidence = None
    with stage("total", announce=False):
        case = _examine(job, engine, settings, stage)
        if case.alignment.frame is not None:
            with ThreadPoolExecutor(1) as pool:
                rendering = pool.submit(_reconstruct, case, renderer, folder, stage, degraded)
                with stage("reformat"):
                    write_reformats(case, folder)
                on_stage("render")
                evidence = gather_evidence(case)  # while the views are still being drawn
                views = rendering.result()
        with stage("report"):
            write_report(case, to_result(case, engine, degraded, {}), views, folder, evidence)
    result = to_result(case, engine, degraded, stage.timings_ms)
    result.write(folder)
    return result


def _examine(job: Job, engine: Engine, settings: JobSettings, stage: Stages) -> Case:
    volume = coverage = None
    try:
        with stage("read"):
            series = head_of(job.series)
            volume = read_volume(series)
        with stage("detect"):
            cavity = find_cavity(volume)
            if cavity is None:
                raise no_head()
            coverage = measure_coverage(volume.stack, cavity, series.missing_slices)
            series.check_gaps()
            if job.correction:
                alignment = manual_alignment(volume, job.correction.points, cavity)
            else:
                own = align_head(volume, cavity, engine, settings.method, estimate_pitch=settings.estimate_pitch)
                alignment = share_frame(own, job.sibling)
            alignment = replace(alignment, notes=(*alignment.notes, *(gap.description for gap in series.gaps)))
    except Refusal as refusal:
        alignment = Alignment.refused(refusal)
    return Case(job, settings, volume, alignment, coverage)


def head_of(series: Series) -> Series:
    """Of a long scan, only the slices of the head."""
    survey = survey_slices(series.stack)
    return series.select(head_slices(series.stack, read_volume(series.select(survey)))) if survey else series


def read_head(series: Series) -> Volume:
    return read_volume(head_of(series))


def _reconstruct(case: Case, renderer: Renderer, folder: Path, stage: Stages, degraded: list[str]) -> dict[str, Image]:
    """A renderer that fails costs the pictures, never the DICOM series."""
    try:
        with stage("render", announce=False):
            return write_3d(case, renderer, folder)
    except RenderError as error:
        shutil.rmtree(folder / "3d", ignore_errors=True)
        degraded.append(f"No 3D reconstruction: {error}")
        return {}
