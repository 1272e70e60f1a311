import argparse
import re
from pathlib import Path

import pytest

from appliance.cli.main import main
from appliance.errors import UsageError
from appliance.service import locate
from appliance.service.config import Config, config_from_arguments, load_config
from appliance.service.config_errors import keys_of

PACS = '[[pacs]]\nname = "a"\nhost = "127.0.0.1"\nae_title = "A"\n'
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "omline.toml"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("quiet_secnds = 2", "unknown key `quiet_secnds`: did you mean `quiet_seconds`?"),
        ("[rendr]\nskin = true", "did you mean `render`?"),
        ("skin = true", "it belongs under [render]"),
        ("[rules]\nquiet_seconds = 1", "`rules.quiet_seconds`: it belongs at the top"),
        ("[retention]\nzzz = 1", "the keys here are inbox_days, outbox_days"),
        ("quiet_seconds = -1", "`quiet_seconds`: it should be greater than or equal to 0"),
        ("quiet_seconds = nan", "`quiet_seconds`"),
        ("[retention]\ninbox_days = false", "`retention.inbox_days`: it should be a valid number"),
        ('engine = "gpu"', "`engine`: it should be 'auto', 'tensorrt' or 'cpu'"),
        ('markers = "done"', "`markers` must be a list"),
        ("console = true", "`console` must be a table"),
        ('[pacs]\nname = "a"', "head each one [[pacs]]"),
        (PACS + "prot = 1", "unknown key `pacs[1].prot`: did you mean `port`?"),
        ('[[pacs]]\nname = "a"', "`pacs[1].host` is missing"),
        (
            '[reformat]\nbaseline = "x"',
            "`reformat.baseline`: it should be 'oml', 'ioml' or 'acpc', or be a valid number",
        ),
        ("[retention]\noutbox_days = 1", "add a [[pacs]]"),
        ('inbox = "a"\noutbox = "./a"', "three different folders"),
        ("inbox = 3", "`inbox` must be a path"),
        ('inbox = ""', "`inbox` must be a path"),
        ("inbox = /srv/in", "not valid TOML: Invalid value (at line 1"),
        ("version = 2", "`version`"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_one_line_that_names_the_key_and_the_fix(file, capsys, text, said):
    file.write_text(text)
    with pytest.raises(UsageError, match=re.escape(said)):
        load_config(file)
    assert main(["serve", "--config", str(file)]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_a_bad_secret_is_not_echoed(file):
    file.write_text('[console]\ntoken = "hunter2"')
    with pytest.raises(UsageError, match=r"console\.token") as raised:
        load_config(file)
    assert "hunter2" not in str(raised.value)


def test_a_file_saved_by_windows_reads_the_same_or_names_its_encoding(file):
    file.write_bytes('inbox = "eingänge"\r\nquiet_seconds = 1\r\n'.encode("utf-8-sig"))
    assert (load_config(file).inbox, load_config(file).quiet_seconds) == (file.parent / "eingänge", 1)
    file.write_bytes("quiet_seconds = 1".encode("utf-16"))
    with pytest.raises(UsageError, match="save it as UTF-8"):
        load_config(file)


def test_options_beat_the_file_and_set_the_short_wait_only(file):
    file.write_text('quiet_seconds = 5\nmethod = "paper"')
    config = config_from_arguments(argparse.Namespace(config=file, quiet_seconds=0, method=None))
    assert (config.quiet_seconds, config.long_wait_seconds, config.job_settings.method) == (0, 60, "paper")


def test_a_trial_on_its_own_folders_does_not_use_the_installed_pacs(file, monkeypatch):
    file.write_text(PACS)
    monkeypatch.setattr(locate, "DEFAULT_CONFIG", file)
    assert config_from_arguments(argparse.Namespace(config=None)).pacs
    assert not config_from_arguments(argparse.Namespace(config=None, inbox=file.parent)).pacs


def test_a_user_who_may_not_read_the_installed_config_is_told_to_use_sudo(file, monkeypatch, capsys):
    class Closed(type(file)):
        def stat(self, *_, **__):
            raise PermissionError

        open = stat

    monkeypatch.setattr(locate, "DEFAULT_CONFIG", Closed(file))
    assert main(["status"]) == 2 and "sudo" in capsys.readouterr().err


def test_a_home_folder_of_nobody_is_a_mistake_in_the_config(file):
    file.write_text('inbox = "~no-such-user/in"')
    with pytest.raises(UsageError, match="`inbox` starts with a ~"):
        load_config(file)


def test_serve_names_the_folders_that_it_lacks(tmp_path, capsys):
    assert main(["serve", "--inbox", str(tmp_path)]) == 2
    assert "--outbox and --state" in capsys.readouterr().err


def test_the_manual_names_every_key():
    manual = (DOCS / "configuration.md").read_text()
    assert [key for key in keys_of(Config) if not re.search(rf"[`.\[]{key[-1]}[`\]]", manual)] == []
