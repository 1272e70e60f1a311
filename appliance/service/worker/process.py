"""The worker: it owns the engine and the renderer, and runs one job at a time."""

import contextlib
import ctypes
import errno
import os
import signal
import sys
from multiprocessing.connection import Connection

from appliance.service.logs import describe, start_logging
from appliance.service.worker.messages import Cause, Done, Failed, Ready, Run, Setup, Stage
from engines.errors import EngineError, ModelError

PR_SET_PDEATHSIG = 1
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class _CancelledError(Exception):
    pass


def main(descriptor: int, parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    # The service decides when its worker ends, also when a whole control group is told to stop.
    signal.signal(signal.SIGTERM, lambda *_: None)
    start_logging()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        try:
            _work(connection, connection.recv())
        except ModelError as error:
            connection.send(Failed(Cause.MODEL, str(error)))
        except EngineError as error:
            connection.send(Failed(Cause.ENGINE, str(error)))
        except Exception as error:
            connection.send(Failed(Cause.CRASH, f"The worker failed ({describe(error)})."))


def _work(connection: Connection, setup: Setup) -> None:
    from appliance.render.renderer import Renderer

    # The renderer starts first, so that it loads while this process does.
    with Renderer() as renderer:
        from appliance.outbox.publish import sync_tree
        from appliance.pipeline import run_job
        from engines.choose import open_engine

        def on_stage(name: str) -> None:
            if connection.poll():
                raise _CancelledError
            connection.send(Stage(name))

        with open_engine(setup.engine, setup.model, cache=setup.cache) as engine:
            connection.send(Ready(engine.name, engine.model.identity, engine.note if engine.degraded else None))
            while True:
                order = connection.recv()
                if not isinstance(order, Run):
                    continue
                try:
                    result = run_job(order.job, order.folder, engine, renderer, setup.settings, on_stage)
                    on_stage("sync")
                    sync_tree(order.folder)
                    connection.send(Done(result))
                except EngineError:
                    raise
                except Exception as error:
                    connection.send(_failure(error))


def _failure(error: Exception) -> Failed:
    from appliance.intake.storage import SourceError

    if isinstance(error, _CancelledError):
        return Failed(Cause.CANCELLED)
    if isinstance(error, OSError) and error.errno in NO_SPACE:
        return Failed(Cause.NO_SPACE, describe(error))
    if os.environ.get("OMLINE_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    return Failed(Cause.ERROR, f"The job failed ({error if isinstance(error, SourceError) else describe(error)}).")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
