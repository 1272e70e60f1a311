"""Who may use the console: the Host check, signing in with the token, and the guard against other sites."""

import ipaddress
import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from flask import Flask, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from appliance.console.settings import ConsoleSettings
from appliance.service.logs import log

SESSION_SECONDS = 12 * 3600
MOST_SESSIONS = 200
GUESSES, GUESS_WINDOW_SECONDS = 5, 60
"""How many wrong tokens one address may try, and in what time."""

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Session:
    form_key: str
    expires: float


class Guard:
    def __init__(self, settings: ConsoleSettings, token: str, clock: Callable[[], float] = time.time) -> None:
        self._names = {name.lower() for name in (settings.host, "localhost", *settings.names)}
        # Cookies ignore ports, so two consoles reached through tunnels on one machine need different names.
        self._cookie = f"omline-{secrets.token_hex(4)}"
        self._token, self._clock = token, clock
        self._sessions: dict[str, Session] = {}
        self._wrong_guesses: deque[tuple[float, str | None]] = deque()
        self._lock = threading.Lock()

    def protect(self, app: Flask) -> None:
        """Every route of the app needs a session from now on, except the sign-in page and the static files."""
        app.before_request(self._admit)
        app.after_request(_add_headers)
        app.add_url_rule("/sign-in", "sign_in", self._sign_in, methods=["GET", "POST"])
        app.add_url_rule("/sign-out", "sign_out", self._sign_out, methods=["POST"])

    def _admit(self) -> ResponseReturnValue | None:
        if not self._is_our_host():
            abort(400, "The console does not answer to this host name. Add it to `names` under [console].")
        changes = request.method not in ("GET", "HEAD")
        if changes and request.origin is not None and request.origin.partition("://")[2] != request.host:
            abort(403, "This request came from another site.")
        if request.endpoint in ("sign_in", "static"):
            return None
        session = self._sessions.get(request.cookies.get(self._cookie, ""))
        if session is None or session.expires < self._clock():
            if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
                return redirect(url_for("sign_in"))
            abort(401, "You are signed out. Sign in again.")
        g.form_key = session.form_key
        if changes and not _same(request.headers.get("X-Form-Key") or request.form.get("form_key", ""), g.form_key):
            abort(403, "This page is out of date. Load it again.")
        return None

    def _is_our_host(self) -> bool:
        """DNS rebinding needs a name that another site controls, so a bare address is safe."""
        try:
            host = urlsplit(f"//{request.host}").hostname or ""
            return host in self._names or ipaddress.ip_address(host) is not None
        except ValueError:
            return False

    def _sign_in(self) -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("sign_in.html")
        offered, now = request.form.get("token", "").strip(), self._clock()
        with self._lock:
            while self._wrong_guesses and self._wrong_guesses[0][0] < now - GUESS_WINDOW_SECONDS:
                self._wrong_guesses.popleft()
            if sum(address == request.remote_addr for _, address in self._wrong_guesses) >= GUESSES:
                page = render_template("sign_in.html", problem="Too many wrong tokens. Wait a minute.")
                return page, 429, {"Retry-After": str(GUESS_WINDOW_SECONDS)}
            if not _same(offered, self._token):
                self._wrong_guesses.append((now, request.remote_addr))
                log(logging.WARNING, "wrong console token", address=request.remote_addr)
                return render_template("sign_in.html", problem="That is not the token."), 401
            if len(self._sessions) >= MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            key = secrets.token_urlsafe()
            self._sessions[key] = Session(secrets.token_urlsafe(), now + SESSION_SECONDS)
        response = redirect("/", 303)
        over_tls = (request.origin or "").startswith("https:")
        response.set_cookie(self._cookie, key, httponly=True, samesite="Strict", secure=over_tls)
        return response

    def _sign_out(self) -> Response:
        with self._lock:
            self._sessions.pop(request.cookies[self._cookie], None)
        response = redirect(url_for("sign_in"), 303)
        response.delete_cookie(self._cookie)
        return response


def _same(offered: str, secret: str) -> bool:
    return secrets.compare_digest(offered.encode(), secret.encode())


def _add_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response
