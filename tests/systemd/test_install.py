"""The real installer, into a scratch root. To need no network, its one wheel borrows this environment's packages."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.pacs import tool
from tests.systemd.units import SYSTEMD, UNIT

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the installer sets owners, which takes root")


@pytest.fixture
def bundle(tmp_path):
    tool("systemd-sysusers")
    folder = tmp_path / "usb stick"
    shutil.copytree(SYSTEMD, folder)
    (folder / "wheels").mkdir()
    (folder / "wheels/flavour").write_text("cpu\n")
    (folder / "wheels/python").write_text(sysconfig.get_config_var("SOABI"))
    with zipfile.ZipFile(folder / "wheels/omline-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("omline.pth", "\n".join([str(SYSTEMD.parent), *site.getsitepackages()]))
        for name, content in {
            "METADATA": "Metadata-Version: 2.1\nName: omline\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nomline = appliance.cli.main:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"omline-1.dist-info/{name}", content)
    return folder


def install(bundle, root):
    command = ["bash", bundle / "install.sh", "--root", root, "--python", sys.executable]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, umask=0o077)


def test_an_install_an_upgrade_and_an_upgrade_that_must_not_happen(tmp_path, bundle):
    root = tmp_path / "root"
    home, config, inbox = root / "opt/omline", root / "etc/omline/omline.toml", root / "srv/omline/inbox"

    first = install(bundle, root)
    assert first.returncode == 0, first.stdout
    groups = {int(line.split(":")[2]): line.split(":")[0] for line in (root / "etc/group").read_text().splitlines()}
    for path, mode, group in [
        (config, 0o640, "omline"),
        (inbox, 0o2770, "omline-export"),
        (root / "srv/omline/outbox", 0o2750, "omline-results"),
        (root / "var/lib/omline", 0o750, "omline"),
    ]:
        assert (path.stat().st_mode & 0o7777, groups[path.stat().st_gid]) == (mode, group)
    assert (home / "current").stat().st_mode & 0o777 == 0o755
    assert (root / "etc/systemd/system/multi-user.target.wants" / UNIT.name).is_symlink()
    original = (home / "current").resolve()

    config.write_text("quiet_seconds = 5\n")
    inbox.chmod(0o700)
    (home / "releases/left-by-a-power-cut").mkdir()
    assert install(bundle, root).returncode == 0
    upgraded = (home / "current").resolve()
    assert upgraded != original == (home / "previous").resolve()
    assert config.read_text() == "quiet_seconds = 5\n" and inbox.stat().st_mode & 0o777 == 0o700

    config.write_text("quiet_secnds = 5\n")
    refused = install(bundle, root)
    assert refused.returncode == 1 and "quiet_secnds" in refused.stdout and "Traceback" not in refused.stdout
    assert (home / "current").resolve() == upgraded
    assert set((home / "releases").iterdir()) == {original, upgraded}
    assert subprocess.check_output([home / "current/bin/omline", "--version"], text=True).startswith("omline ")


def test_a_bundle_for_another_python_is_refused(tmp_path, bundle):
    (bundle / "wheels/python").write_text("cpython-27")
    refused = install(bundle, tmp_path / "root")
    assert refused.returncode == 1 and "this bundle is for cpython-27" in refused.stdout
    assert not (tmp_path / "root/etc").exists()
