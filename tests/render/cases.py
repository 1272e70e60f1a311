"""Cases with known alignments, so that the pictures are tested without the detector."""

from types import SimpleNamespace

from appliance.alignment.outcome import Alignment
from appliance.demo.export import slice_datasets, write_series
from appliance.demo.phantom import MIDDLE
from appliance.geometry.volume import Volume
from appliance.intake.discover import find_series
from appliance.job import Case, Job
from appliance.landmarks.points import Landmark
from appliance.outbox.result import AnglesDeg, Coverage
from appliance.outbox.summary import to_result
from appliance.render.settings import RenderSettings
from appliance.settings import JobSettings


def series_of(phantom, folder, edit=lambda dataset: None):
    """A few slices are enough: the pictures take only the header from it."""
    datasets = slice_datasets(Volume(phantom.volume.hu[:12], phantom.volume.stack.select(slice(12))))
    for dataset in datasets:
        edit(dataset)
    write_series(datasets, folder)
    (series,) = find_series([folder]).series
    return series


def case_of(phantom, series, **render):
    alignment = Alignment(
        "aligned",
        frame=phantom.frame,
        landmarks={name: Landmark(point, 0.87) for name, point in phantom.landmarks.items()},
        head_centre=phantom.frame.head_to_patient(MIDDLE),
        uncertainty=AnglesDeg(pitch=0.42, roll=0.2, yaw=0.01),
    )
    settings = JobSettings(render=RenderSettings(**render))
    return Case(Job(series, "job-1"), settings, phantom.volume, alignment, Coverage())


def result_of(case, degraded=()):
    named = SimpleNamespace(name="cpu", note="no NVIDIA driver", model=SimpleNamespace(identity="heads-0123abcd"))
    return to_result(case, named, list(degraded), {})
