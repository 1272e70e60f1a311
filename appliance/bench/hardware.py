"""What the figures were measured on."""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

import psutil

from appliance.bench.figures import Hardware
from appliance.render.renderer import Renderer, RenderError

SMI = "nvidia-smi"
SMI_SECONDS = 30
SAMPLE_MS = 100


def describe_hardware() -> Hardware:
    names = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    try:
        with Renderer() as renderer:
            opengl = renderer.describe()
    except RenderError as error:
        raise OSError(f"the benchmark includes the 3D views, but {error}") from None
    return Hardware(
        cpu=next((name.strip() for key, _, name in names if key.startswith("model name")), platform.machine()),
        cores=len(os.sched_getaffinity(0)),
        memory_gb=round(psutil.virtual_memory().total / 1e9, 1),
        gpu=_ask_gpu("name,driver_version"),
        opengl=opengl,
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    )


class GpuMemory:
    """Samples the first GPU's memory. That covers CUDA and EGL alike, and also any other program on the card."""

    peak_mb: float | None = None

    def __enter__(self) -> Self:
        self._before = _ask_gpu("memory.used") or ""
        if self._before.isdigit():
            self._samples = tempfile.TemporaryFile("w+")
            command = [*_query("memory.used"), f"--loop-ms={SAMPLE_MS}"]
            self._sampler = subprocess.Popen(command, stdout=self._samples, stderr=subprocess.DEVNULL)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._before.isdigit():
            return
        with self._sampler:
            self._sampler.terminate()
        with self._samples:
            self._samples.seek(0)
            mebibytes = [int(word) for word in self._samples.read().split() if word.isdigit()]
        if mebibytes:
            self.peak_mb = round(max(0, max(mebibytes) - int(self._before)) * 2**20 / 1e6)


def _ask_gpu(fields: str) -> str | None:
    if not shutil.which(SMI):
        return None
    try:
        return subprocess.check_output(_query(fields), text=True, timeout=SMI_SECONDS).strip()
    except subprocess.SubprocessError:
        return None


def _query(fields: str) -> list[str]:
    return [SMI, "--id=0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
