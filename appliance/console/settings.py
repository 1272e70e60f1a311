"""The config file's [console] table. Without that table there is no console."""

from pydantic import Field, SecretStr

from appliance.section import Section

SHORTEST_TOKEN = 16


class ConsoleSettings(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8642, ge=1, le=65535)
    token: SecretStr | None = Field(default=None, min_length=SHORTEST_TOKEN)
    """Left out, a random one is made and kept in the state folder."""
    names: tuple[str, ...] = ()
    """The host names under which browsers may ask for the console, besides `host` and localhost."""
