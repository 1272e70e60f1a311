"""The secret that opens the console."""

import os
import secrets
from pathlib import Path

from appliance.console.settings import SHORTEST_TOKEN, ConsoleSettings
from appliance.errors import UsageError

TOKEN_FILE = "console-token"


def console_token(settings: ConsoleSettings, state: Path) -> str:
    """The configured token, or else the one in the state folder, which is made on first use."""
    path = state / TOKEN_FILE
    if settings.token:
        token, source = settings.token.get_secret_value().strip(), "`console.token`"
    else:
        if not path.exists() or not path.stat().st_size:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w", encoding="utf-8") as file:
                file.write(secrets.token_urlsafe(24) + "\n")
        token, source = path.read_text(encoding="utf-8-sig", errors="replace").strip(), str(path)
    if len(token) < SHORTEST_TOKEN:
        raise UsageError(f"{source} holds fewer than {SHORTEST_TOKEN} characters; remove it to get a random token")
    return token
