"""The console as a Flask app."""

import time
from collections.abc import Callable

from flask import Flask, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Conflict, HTTPException

from appliance import __version__
from appliance.console import correction_pages, pages
from appliance.console.access_token import console_token
from appliance.console.guard import Guard
from appliance.console.workbench import Workbench
from appliance.errors import Refusal, UsageError
from appliance.service.config import Config

LARGEST_BODY_BYTES = 16_384


def create_app(config: Config, clock: Callable[[], float] = time.time) -> Flask:
    assert config.console is not None
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_BODY_BYTES, OMLINE=config, WORKBENCH=Workbench(config))
    app.jinja_env.globals["version"] = __version__
    app.jinja_env.filters.update(moment=_moment, degrees=_degrees)
    Guard(config.console, console_token(config.console, config.state), clock).protect(app)
    app.register_blueprint(pages.routes)
    app.register_blueprint(correction_pages.routes)
    app.register_error_handler(HTTPException, _explain)
    for declined in (UsageError, Refusal):
        app.register_error_handler(declined, lambda error: _explain(Conflict(_sentence(str(error)))))
    return app


def _explain(error: HTTPException) -> ResponseReturnValue:
    """A page for a person, and JSON for the page's script."""
    status = error.code or 500
    if "text/html" in request.headers.get("Accept", ""):
        return render_template("problem.html", error=error), status
    return {"problem": error.description}, status


def _sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."


def _moment(seconds: float) -> str:
    return time.strftime("%d %b %H:%M:%S", time.localtime(seconds))


def _degrees(angle: float | None) -> str:
    return "\N{EN DASH}" if angle is None else f"{angle:+z.1f}°".replace("-", "\N{MINUS SIGN}")
