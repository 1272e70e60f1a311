import socket
import uuid

import pytest

from appliance.service.notify import Notifier


@pytest.mark.parametrize("abstract", [False, True])
def test_each_call_is_one_datagram(tmp_path, monkeypatch, abstract):
    monkeypatch.chdir(tmp_path)  # a socket's path is limited to 107 bytes
    name = f"@omline-{uuid.uuid4()}" if abstract else "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        notifier = Notifier({"NOTIFY_SOCKET": name})
        notifier.ready()
        notifier.heartbeat()
        notifier.status("one\nREADY=1")
        notifier.stopping()
        heard = [manager.recv(4096, socket.MSG_DONTWAIT) for _ in range(4)]
    assert heard == [b"READY=1", b"WATCHDOG=1", b"STATUS=one READY=1", b"STOPPING=1"]


def test_a_manager_that_comes_back_is_heard_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notifier = Notifier({"NOTIFY_SOCKET": "notify"})
    notifier.ready()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("notify")
        Notifier({}).stopping()
        notifier.heartbeat()
        assert manager.recv(4096, socket.MSG_DONTWAIT) == b"WATCHDOG=1"
