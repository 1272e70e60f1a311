"""The child process that renders. OpenGL drivers crash, hang and leak, and none of that may reach the DICOM output."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from appliance.render.views import Order, Pictures

Backend = Literal["egl", "osmesa"]

WINDOW_CLASSES: dict[Backend, str] = {"egl": "vtkEGLRenderWindow", "osmesa": "vtkOSOpenGLRenderWindow"}
GPU_DEVICES = ("nvidia[0-9]*", "dri/renderD*")
DEADLINE_S = 90.0
"""Far above the slowest honest job: volume rendering on a busy CPU."""


class RenderError(Exception):
    """There are no 3D products this time. The message is one line."""


class Renderer:
    """Starts in the background on entry. A child that dies or hangs is replaced at the next call."""

    def __init__(self) -> None:
        self._backends: list[Backend] = ["egl", "osmesa"] if _has_gpu() else ["osmesa"]
        self._child: _Child | None = None
        self._lock = threading.Lock()
        self._open = False

    def __enter__(self) -> Self:
        self._open = True
        with suppress(RenderError):  # the first call tries again, and says why it cannot
            self._child = _Child(self._backends[0])
        return self

    def __exit__(self, *exception: object) -> None:
        self._open = False
        if child := self._child:
            child.process.kill()  # first, so that a call in another thread lets go of the lock
        with self._lock:
            self._drop_child()

    @property
    def pid(self) -> int | None:
        return self._child.process.pid if self._child else None

    def describe(self) -> str:
        """Waits until a test picture has been drawn, then names what drew it, as in "OSMesa, llvmpipe"."""
        with self._lock:
            return self._ready_child().wait_until_ready()

    def draw(self, order: Order) -> Pictures:
        """Writes the order's files and returns its pictures. An OSError, such as a full disk, is raised as itself."""
        with self._lock:
            child = self._ready_child()
            try:
                return child.ask(order)
            except RenderError:
                self._give_up_on_child()
                raise
            except BaseException:
                self._drop_child()  # or its late answer would be taken for the next patient's
                raise

    def _ready_child(self) -> _Child:
        if self._child and self._child.description and self._child.process.poll() is not None:
            self._drop_child()  # it died while idle, which need not cost this job anything
        while self._open:
            self._child = self._child or _Child(self._backends[0])
            try:
                self._child.wait_until_ready()
                return self._child
            except RenderError:
                if not self._give_up_on_child():
                    raise
        raise RenderError("the renderer is closed")

    def _give_up_on_child(self) -> bool:
        """A GPU that has failed once is not tried again. True if another backend takes over."""
        self._drop_child()
        has_other = len(self._backends) > 1
        self._backends = self._backends[-1:]
        return has_other

    def _drop_child(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None


class _Child:
    def __init__(self, backend: Backend) -> None:
        self.description: str | None = None
        self._connection, theirs = Pipe()
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "appliance.render.worker", backend, str(theirs.fileno())],
                stdin=subprocess.PIPE,  # never written to: the child ends when it closes
                stdout=subprocess.DEVNULL,
                stderr=None if os.environ.get("OMLINE_DEBUG") else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the parent to handle
                env=_environment(backend),
            )
        except OSError as error:
            raise RenderError(f"the renderer could not start: {error.strerror}") from None
        finally:
            theirs.close()

    def wait_until_ready(self) -> str:
        self.description = self.description or str(self.ask(None))
        return self.description

    def ask(self, request: Order | None) -> Any:
        """Sends the request, if any, and waits for one answer. Killing the child at the deadline ends either wait."""
        began = time.monotonic()
        timer = threading.Timer(DEADLINE_S, self.process.kill)
        timer.daemon = True
        timer.start()
        try:
            if request is not None:
                self._connection.send(request)
            answer, error = self._connection.recv()
        except (EOFError, OSError):
            hung = time.monotonic() - began >= DEADLINE_S
            what = f"gave no answer in {DEADLINE_S:g} s" if hung else "died"
            raise RenderError(f"the renderer {what}") from None
        finally:
            timer.cancel()
        if error:
            raise error
        return answer

    def stop(self) -> None:
        with self.process, self._connection:
            self.process.kill()


def _has_gpu() -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in GPU_DEVICES)


def _environment(backend: Backend) -> dict[str, str]:
    return {
        **{name: value for name, value in os.environ.items() if name not in ("DISPLAY", "NOTIFY_SOCKET")},
        "VTK_DEFAULT_OPENGL_WINDOW": WINDOW_CLASSES[backend],
        "OPENBLAS_NUM_THREADS": "1",
        # Both drivers would otherwise keep a cache under $HOME.
        "MESA_SHADER_CACHE_DISABLE": "true",
        "__GL_SHADER_DISK_CACHE": "0",
    }
