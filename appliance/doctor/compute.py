"""The GPU, the detector's engine and OpenGL."""

import os
from collections.abc import Iterator
from pathlib import Path

from appliance.doctor.finding import Finding
from appliance.render.renderer import Renderer, RenderError
from appliance.service.config import Config
from engines.choose import open_engine
from engines.errors import EngineError, ModelError
from engines.known_answer import probe_planes

NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
CUDA_DEVICES = ("dev/nvidiactl", "dev/nvidia-uvm")
GPU_FIX = "check the driver with `nvidia-smi`, and install with `--flavour rtx` (or `gpu` for a data-centre card)"


def check_gpu(config: Config, root: Path = Path("/")) -> Iterator[Finding]:
    has_driver = (root / "proc/driver/nvidia/version").exists()
    if config.engine == "cpu":
        yield Finding("ok", "GPU", 'not used for detection, since `engine` is "cpu"')
    elif not has_driver and _has_nvidia_card(root):
        yield Finding("warn", "GPU", "an NVIDIA card, but its driver is not loaded", "install the driver and reboot")
    elif not has_driver:
        yield Finding("ok", "GPU", "no NVIDIA card")
    elif closed := [f"/{name}" for name in CUDA_DEVICES if not os.access(root / name, os.R_OK | os.W_OK)]:
        fix = "install nvidia-modprobe and restart the service, which makes the device files"
        yield Finding("warn", "GPU", f"cannot open {' or '.join(closed)}", fix)
    else:
        yield Finding("ok", "GPU", "the NVIDIA driver is loaded and its devices are open to us")


def check_engine(config: Config) -> Iterator[Finding]:
    try:
        with open_engine(config.engine, config.model, cache=config.state / "engines") as engine:
            engine.detect(probe_planes(engine.model.card))
    except ModelError as error:
        yield Finding("FAIL", "engine", str(error), "correct `model`, or leave it out to use the shipped one")
    except EngineError as error:
        fix = f'{GPU_FIX}; or set engine = "auto"' if config.engine == "tensorrt" else "install omline again"
        yield Finding("FAIL", "engine", str(error), fix)
    else:
        text = f"{engine.description} runs {engine.model.identity}"
        if engine.degraded or (engine.note and _has_nvidia_card(Path("/"))):
            yield Finding("warn", "engine", f"{text}; not the GPU, because {engine.note}", GPU_FIX)
        else:
            yield Finding("ok", "engine", text)


def check_opengl(_: Config) -> Iterator[Finding]:
    try:
        with Renderer() as renderer:
            description = renderer.describe()
    except RenderError as error:
        yield Finding("FAIL", "OpenGL", f"there will be no 3D views: {error}", "apt install libosmesa6")
    else:
        yield Finding("ok", "OpenGL", description)


def _has_nvidia_card(root: Path) -> bool:
    return any(
        (device / "vendor").read_text().strip() == NVIDIA_VENDOR
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
        for device in root.glob("sys/bus/pci/devices/*")
    )
