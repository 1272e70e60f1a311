"""Real PACS, reached on loopback; neither can be told to listen only there. Each skips the test if it is absent.

with StoreScp(tmp_path) as pacs:    # or Orthanc(tmp_path)
    pacs.store(files)               # DCMTK's storescu; fails the test unless every file is accepted
    pacs.destination()              # a Destination; pacs.toml() is the same as a [[pacs]] table
    pacs.stop(); pacs.start()       # an outage; the port and the images stay
    pacs.datasets()                 # what it holds
"""

import io
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pydicom
import pytest

from appliance.delivery.settings import Destination

HOST = "127.0.0.1"
# DCMTK otherwise waits 40 ms for each image's delayed ACK.
ENVIRONMENT = {**os.environ, "TCP_NODELAY": "1"}


def tool(name):
    """Not by PATH, where pynetdicom installs programs of the same names as DCMTK's."""
    return shutil.which(name, path="/usr/bin:/usr/sbin:/usr/local/bin") or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def storescu(port, files, *options, called="OMLINE", calling="CT1"):
    command = [tool("storescu"), "-v", "-aet", calling, "-aec", called, *options, HOST, port, *files]
    return subprocess.run(
        list(map(str, command)), env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )


@dataclass(frozen=True)
class Identity:
    """A self-signed certificate, which is therefore also its own CA file."""

    certificate: Path
    key: Path

    @classmethod
    def create(cls, folder, name, alternative_name=f"IP:{HOST}"):
        identity = cls(folder / f"{name}.crt", folder / f"{name}.key")
        command = [tool("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        command += ["-addext", f"subjectAltName={alternative_name}"]
        subprocess.run(
            [*command, "-keyout", identity.key, "-out", identity.certificate], check=True, capture_output=True
        )
        return identity

    def dcmtk_options(self, trusting):
        return ["+tls", self.key, self.certificate, "+cf", trusting.certificate]


class _Pacs:
    ae_title = "PACS"

    def __init__(self, folder):
        self.port = free_port()
        self.folder = Path(folder) / f"pacs-{self.port}"
        self.images = self.folder / "images"
        self.images.mkdir(parents=True)
        self.log = self.folder / "log"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = list(map(str, self._command()))
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log)
        wait_for(lambda: self._process.poll() is not None or self._ready())
        assert self._process.poll() is None, self.log.read_text()

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def destination(self, **settings):
        return Destination(**{"name": "pacs", "host": HOST, "port": self.port, "ae_title": self.ae_title, **settings})

    def toml(self, name="pacs"):
        return f'[[pacs]]\nname = "{name}"\nhost = "{HOST}"\nport = {self.port}\nae_title = "{self.ae_title}"\n'

    def store(self, files):
        sent = storescu(self.port, files, "--required", called=self.ae_title)
        assert sent.returncode == 0 and sent.stdout.count("Response (Success)") == len(files), sent.stdout

    def _ready(self):
        return listening(self.port)


class StoreScp(_Pacs):
    """DCMTK's storescp. It keeps each arrival, bit for bit, so an image sent twice shows twice."""

    def __init__(self, folder, *options):
        super().__init__(folder)
        self._options = options

    def _command(self):
        return [tool("storescp"), "+B", "+uf", "-aet", self.ae_title, "-od", self.images, *self._options, self.port]

    def count(self):
        """Includes an image that is still arriving."""
        return len(list(self.images.iterdir()))

    def datasets(self):
        return [pydicom.dcmread(path) for path in sorted(self.images.iterdir())]


class Orthanc(_Pacs):
    """Keyword arguments go into Orthanc's configuration."""

    def __init__(self, folder, **configuration):
        super().__init__(folder)
        self._http_port = free_port()
        self._configuration = {
            "DicomAet": self.ae_title,
            "DicomPort": self.port,
            "DicomCheckCalledAet": True,
            "HttpPort": self._http_port,
            "HttpThreadsCount": 2,
            "RemoteAccessAllowed": False,
            "StorageDirectory": self.images,
            "SyncStorageArea": False,
            **configuration,
        }

    def _command(self):
        path = self.folder / "orthanc.json"
        path.write_text(json.dumps(self._configuration, default=str))
        return [tool("Orthanc"), path]

    def _ready(self):
        return listening(self._http_port) and super()._ready()

    def get(self, path):
        """From the REST API."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{HOST}:{self._http_port}{path}") as answer:
            content = answer.read()
            return json.loads(content) if answer.headers.get_content_type() == "application/json" else content

    def count(self):
        return self.get("/statistics")["CountInstances"]

    def datasets(self):
        return [pydicom.dcmread(io.BytesIO(self.get(f"/instances/{name}/file"))) for name in self.get("/instances")]
