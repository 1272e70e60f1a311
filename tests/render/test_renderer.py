"""The child process: whatever happens to it, the caller gets a RenderError and the next job gets its pictures."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.render import renderer as module
from appliance.render.renderer import Renderer, RenderError
from appliance.render.views import Block, Order
from tests.support.pacs import wait_for


def ball(folder, radius=12, side=32):
    grid = Grid.around(np.zeros(3), np.eye(3), 1.0, side)
    distance = np.linalg.norm(np.indices(grid.size) - (side - 1) / 2, axis=0)
    block = Block((100 * (radius - distance)).astype(np.int16), Stack.of_grid(grid))
    return Order("skull", block, HeadFrame(np.eye(3), np.zeros(3)), [], folder)


def shows_ball(pictures):
    return all(min(picture.getpixel((384, 384))) > 100 for picture in pictures.values()) and len(pictures) == 5


def gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_it_draws_without_a_display_or_a_word_or_a_file_at_home(tmp_path, monkeypatch, capfd):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("DISPLAY", ":97")
    monkeypatch.setenv("OMLINE_DEBUG", "1")  # which lets the child's stderr through
    with Renderer() as renderer:
        assert shows_ball(renderer.draw(ball(tmp_path)))
        pid = renderer.pid
    assert gone(pid)
    assert capfd.readouterr() == ("", "")
    assert not list(home.iterdir())
    with pytest.raises(RenderError, match="closed"):
        renderer.draw(ball(tmp_path))


def test_death_in_a_job_costs_that_job_and_death_while_idle_costs_nothing(tmp_path):
    os.mkfifo(tmp_path / "skull.ply")  # the child will be caught writing it
    (later := tmp_path / "later").mkdir()
    with Renderer() as renderer:
        with ThreadPoolExecutor(1) as pool:
            drawing = pool.submit(renderer.draw, ball(tmp_path, 28, 64))
            with (tmp_path / "skull.ply").open("rb"):
                os.kill(renderer.pid, signal.SIGKILL)
                with pytest.raises(RenderError, match="died"):
                    drawing.result()
            assert shows_ball(pool.submit(renderer.draw, ball(later)).result())
        pid = renderer.pid
        assert shows_ball(renderer.draw(ball(later)))
        assert renderer.pid == pid, "the child must outlive the thread that started it"
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: gone(pid) and psutil.Process(pid).num_threads() == 1)
        assert shows_ball(renderer.draw(ball(later)))


def test_a_hang_ends_at_the_deadline_even_while_the_order_is_being_sent(tmp_path, monkeypatch):
    with Renderer() as renderer:
        renderer.describe()
        pid = renderer.pid
        os.kill(pid, signal.SIGSTOP)
        monkeypatch.setattr(module, "DEADLINE_S", 0.2)
        with pytest.raises(RenderError, match=r"no answer in 0\.2 s"):
            renderer.draw(ball(tmp_path, side=96))
        assert gone(pid)
        monkeypatch.undo()
        assert shows_ball(renderer.draw(ball(tmp_path)))


def test_even_a_frozen_child_ends_with_its_parent():
    script = "from appliance.render.renderer import *\nwith Renderer() as r: r.describe(); print(r.pid); input()"
    with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        os.kill(pid, signal.SIGSTOP)
        parent.kill()
    assert wait_for(lambda: gone(pid))


def test_a_missing_library_is_one_line_with_the_fix(tmp_path, monkeypatch, capfd):
    for name in ("libOSMesa.so", "libOSMesa.so.6", "libOSMesa.so.8", "libEGL.so.1"):
        (tmp_path / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with Renderer() as renderer, pytest.raises(RenderError, match=r"^[^\n]*apt-get install libosmesa6$"):
        renderer.draw(ball(tmp_path))
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(module._has_gpu(), reason="needs a machine without a GPU")
def test_egl_without_a_gpu_behind_it_gives_way_to_osmesa(monkeypatch):
    monkeypatch.setattr(module, "GPU_DEVICES", ("null",))
    with Renderer() as renderer:
        assert renderer.describe().startswith("OSMesa, ")


@pytest.mark.gpu
def test_egl_draws_on_the_gpu(renderer, tmp_path):
    assert renderer.describe().startswith("EGL, ")
    assert shows_ball(renderer.draw(ball(tmp_path)))


def test_a_full_disk_is_an_os_error_so_that_the_job_is_tried_again(renderer, tmp_path):
    (tmp_path / "skull.ply").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        renderer.draw(ball(tmp_path))


def test_memory_and_descriptors_stay_level_over_300_pictures(renderer, tmp_path):
    def usage_after(jobs):
        for job in range(jobs):
            renderer.draw(ball(tmp_path, radius=10 + job % 5))
        child = psutil.Process(renderer.pid)
        return child.memory_info().rss, (child.pid, child.num_fds())

    threads = threading.active_count()
    warm_memory, warm_files = usage_after(10)
    memory, files = usage_after(50)
    assert files == warm_files
    assert memory - warm_memory < 25e6  # one picture kept per job would be 90 MB
    assert wait_for(lambda: threading.active_count() <= threads)
