"""The renderer's child process: `python -m appliance.render.worker BACKEND DESCRIPTOR`.

It first answers with what it draws on, then draws each order that it is sent. An answer is (value, error).
"""

import ctypes
import fcntl
import os
import signal
import sys
from multiprocessing.connection import Connection

from appliance.render.renderer import RenderError

LIBRARIES = {"egl": ("libEGL.so.1",), "osmesa": ("libOSMesa.so.8", "libOSMesa.so.6", "libOSMesa.so")}
PACKAGES = {"egl": "libegl1", "osmesa": "libosmesa6"}
SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swrast")


def end_with_parent() -> None:
    """Has the kernel kill this process when the parent's end of stdin closes, even if it is stuck in a driver.

    PR_SET_PDEATHSIG will not do: it fires when the starting thread ends, and that may be one job's thread.
    """
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)


def require_library(backend: str) -> None:
    """VTK crashes without it."""
    for name in LIBRARIES[backend]:
        try:
            ctypes.CDLL(name, os.RTLD_GLOBAL)
            return
        except OSError:
            continue
    raise RenderError(f"no 3D views without {LIBRARIES[backend][-1]}; run: sudo apt-get install {PACKAGES[backend]}")


def serve(backend: str, connection: Connection) -> None:
    require_library(backend)
    from appliance.render.reconstruct import reconstruct
    from appliance.render.studio import Studio

    studio = Studio()
    device = studio.check()
    if backend == "egl" and device.startswith(SOFTWARE_RENDERERS):
        raise RenderError("EGL has no GPU behind it")
    connection.send((f"{'EGL' if backend == 'egl' else 'OSMesa'}, {device}", None))
    while True:
        try:
            connection.send((reconstruct(studio, connection.recv()), None))
        except OSError as error:
            connection.send((None, error))


def main(backend: str, descriptor: str) -> None:
    end_with_parent()
    connection = Connection(int(descriptor))
    try:
        serve(backend, connection)
    except RenderError as error:
        connection.send((None, error))
    except Exception as error:
        connection.send((None, RenderError(" ".join(f"the renderer failed ({error!r})".split()))))
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
