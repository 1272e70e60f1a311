import re
import subprocess
import sys
import tomllib
import typing
from pathlib import Path

from pydantic import BaseModel

from appliance.service.config import Config, load_config
from appliance.service.locate import DEFAULT_CONFIG
from tests.support.pacs import tool
from tests.systemd.units import SYSTEMD, UNIT, unit_values

EXAMPLE = SYSTEMD / "omline.toml"


def test_systemd_finds_nothing_to_say_about_the_unit(tmp_path):
    """The only change is the program's path, since systemd checks that it exists."""
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/omline/current/bin/omline", sys.executable))
    verified = subprocess.run([tool("systemd-analyze"), "verify", tmp_path / UNIT.name], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")


def test_the_exposure_is_at_most_2_5():
    report = subprocess.check_output([tool("systemd-analyze"), "security", "--offline=true", UNIT], text=True)
    assert float(re.search(r"Overall exposure level for omline.service: ([\d.]+)", report)[1]) <= 2.5


def test_the_sandbox_has_none_of_the_settings_that_break_the_gpu_or_a_jit():
    for key in ("PrivateDevices", "MemoryDenyWriteExecute", "ProcSubset", "PrivateUsers", "PrivateNetwork"):
        assert not unit_values(key)
    assert all(command.startswith("-+nvidia-modprobe") for command in unit_values("ExecStartPre"))
    assert "char-nvidia* rwm" in unit_values("DeviceAllow")


def test_the_scripts_pass_shellcheck():
    checked = subprocess.run([tool("shellcheck"), *SYSTEMD.glob("*.sh")], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_the_example_is_the_defaults_and_fits_the_unit():
    config = load_config(EXAMPLE)
    assert config.model_dump() == Config().model_dump()
    assert unit_values("ExecStart")[0].endswith(f"serve --config {DEFAULT_CONFIG}")
    assert config.state == Path("/var/lib", *unit_values("StateDirectory"))
    writable = [path.lstrip("-") for path in unit_values("ReadWritePaths")[0].split()]
    assert all(any(map(folder.is_relative_to, writable)) for folder in (config.inbox, config.outbox))


def tables_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in typing.get_args(annotation) for model in tables_in(argument)]


def assert_documents(model, shown, loaded):
    assert shown.keys() == model.model_fields.keys(), model
    for key, field in model.model_fields.items():
        if tables := tables_in(field.annotation):
            table, value = shown[key], getattr(loaded, key)
            assert_documents(tables[0], *((table[0], value[0]) if isinstance(table, list) else (table, value)))
        elif not field.is_required() and field.default not in (None, ()):
            assert getattr(loaded, key) == field.default, key


def test_the_example_shows_every_key_with_its_true_default(tmp_path):
    text = re.sub(r"^#(?=[\w\[])", "", EXAMPLE.read_text(), flags=re.MULTILINE)
    text = text.replace("/etc/omline", str(tmp_path)).replace("change me", "a token of one's own")
    for name in re.findall(rf'"({re.escape(str(tmp_path))}/.+)"', text):
        Path(name).touch()
    (tmp_path / "all.toml").write_text(text)
    assert_documents(Config, tomllib.loads(text), load_config(tmp_path / "all.toml"))
