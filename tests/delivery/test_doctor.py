import re
from pathlib import Path

import pytest

from appliance.cli.main import main
from appliance.doctor import compute, folders
from appliance.service.config import Config
from tests.support.pacs import HOST, StoreScp, free_port


@pytest.fixture
def doctor(tmp_path, capsys):
    """Runs the command on three good folders and some more config. Gives its status and its output."""
    for name in ("inbox", "outbox", "state"):
        (tmp_path / name).mkdir(mode=0o750)

    def run(config):
        path = tmp_path / "omline.toml"
        path.write_text(f'inbox = "inbox"\noutbox = "outbox"\nstate = "state"\n{config}')
        return main(["doctor", "--config", str(path)]), capsys.readouterr().out

    return run


def test_a_sound_box_passes_and_is_left_as_it_was(tmp_path, doctor):
    receiver = f'[receiver]\nhost = "{HOST}"\nport = {free_port()}\nallowed_ae_titles = ["CT1"]\n'
    with StoreScp(tmp_path) as pacs:
        status, output = doctor('engine = "cpu"\nmin_free_mb = 1\n' + receiver + pacs.toml())
    assert status == 0, output
    passed = re.findall(r"^ok +(\w+)", output, re.MULTILINE)
    assert passed == ["config", "inbox", "outbox", "state", "disk", "GPU", "engine", "OpenGL", "PACS", "receiver"]
    assert not [path for name in ("inbox", "outbox", "state") for path in (tmp_path / name).iterdir()]


def test_every_fault_is_found_in_one_run_with_its_fix(tmp_path, doctor, monkeypatch):
    monkeypatch.setenv("GALLIUM_DRIVER", "none")
    (tmp_path / "inbox").rmdir()
    (tmp_path / "outbox").rmdir()
    (tmp_path / "outbox").touch()
    with StoreScp(tmp_path) as other:
        receiver = f'[receiver]\nhost = "{HOST}"\nport = {other.port}\nallowed_ae_titles = ["CT1"]\n'
        stopped = StoreScp(tmp_path)
        status, output = doctor('model = "gone.onnx"\nmin_free_mb = 1000000000\n' + receiver + stopped.toml())
    faults = dict(re.findall(r"^FAIL +(\w+) +(.*\n +fix: .+)", output, re.MULTILINE))
    expected = {
        "inbox": "mkdir -p",
        "outbox": "not a folder",
        "disk": "free some space",
        "engine": "gone.onnx",
        "OpenGL": "libosmesa6",
        "PACS": "Connection refused",
        "receiver": "already in use",
    }
    assert status == 1 and faults.keys() == expected.keys(), output
    assert all(words in faults[subject] for subject, words in expected.items()), output


@pytest.mark.parametrize(
    ("present", "level", "words"),
    [
        ([], "warn", "driver is not loaded"),
        (["proc/driver/nvidia/version", "dev/nvidiactl"], "warn", "cannot open /dev/nvidia-uvm"),
        (["proc/driver/nvidia/version", "dev/nvidiactl", "dev/nvidia-uvm"], "ok", "driver is loaded"),
    ],
)
def test_a_card_is_followed_from_the_bus_to_its_device_files(tmp_path, present, level, words):
    card = {"sys/bus/pci/devices/1/vendor": "0x10de\n", "sys/bus/pci/devices/1/class": "0x030000\n"}
    for name, content in (card | dict.fromkeys(present, "")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    (finding,) = compute.check_gpu(Config(), tmp_path)
    assert finding.level == level and words in finding.text


def test_folders_that_the_sandbox_shuts_out_are_named():
    assert not list(folders.outside_sandbox(Config(inbox="/data/in"), [Path("/srv")]))
    hidden, read_only = folders.outside_sandbox(Config(inbox="/home/ct/in", outbox="/data/out"), [Path("/srv")])
    assert (hidden.subject, read_only.subject) == ("inbox", "outbox")
    assert 'ReadWritePaths="-/data/out"' in read_only.fix
