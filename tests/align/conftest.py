import hashlib
from contextlib import nullcontext
from typing import NamedTuple

import pytest

from appliance.cli.main import main
from appliance.outbox.result import Result
from appliance.render.renderer import RenderError


class Remembering:
    """The real engine, which is not asked twice about the same planes."""

    def __init__(self, engine):
        self._engine, self._answers = engine, {}

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def detect(self, planes):
        key = hashlib.sha1(planes[:, :, ::4].tobytes()).digest()
        if key not in self._answers:
            self._answers[key] = self._engine.detect(planes)
        return self._answers[key].copy()


class Run(NamedTuple):
    status: int
    results: list
    stdout: str
    stderr: str

    @property
    def result(self):
        (result,) = self.results
        return result


def results_in(out):
    return sorted((Result.read(path.parent) for path in out.glob("*/result.json")), key=lambda result: result.revision)


def _no_3d(*arguments):
    raise RenderError("left out of this test")


@pytest.fixture(scope="session")
def remembering(engine):
    return Remembering(engine)


@pytest.fixture
def align(remembering, monkeypatch, capsys, tmp_path_factory):
    """Runs `omline align` in this process on the session's engine, without the 3D products and the reading slabs."""
    scratch = tmp_path_factory.mktemp("align")
    (scratch / "lean.toml").write_text("[reformat]\nplanes = []\n")
    monkeypatch.setattr("engines.choose.open_engine", lambda *_, **__: nullcontext(remembering))
    monkeypatch.setattr("appliance.batch.tools.Renderer", nullcontext)
    monkeypatch.setattr("appliance.pipeline.write_3d", _no_3d)

    def run(*words, out=scratch / "out"):
        status = main(["align", "--config", str(scratch / "lean.toml"), "--out", str(out), *map(str, words)])
        return Run(status, results_in(out), *capsys.readouterr())

    run.out = scratch / "out"
    return run
