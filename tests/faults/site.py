"""A site that takes each result out of the outbox the moment it appears, and checks that it is whole."""

import re
import shutil
import threading

from pydicom import dcmread
from pydicom.filereader import read_file_meta_info

from appliance.outbox.result import Result

POLL_SECONDS = 0.02


class Collector(threading.Thread):
    def __init__(self, outbox, shelf):
        super().__init__(daemon=True)
        self._outbox, self._shelf = outbox, shelf
        self._stopping = threading.Event()
        self.results = []
        self.partial_folders = []
        self.for_pacs = {}
        """The SOP instance UIDs that each job should send."""

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()

    def run(self):
        while not self._stopping.wait(POLL_SECONDS):
            for folder in self._outbox.glob("[!.]*"):
                taken = folder.rename(self._shelf)
                try:
                    self._check(taken)
                except Exception as error:
                    self.partial_folders.append(f"{folder.name}: {error!r}")
                shutil.rmtree(taken)

    def _check(self, folder):
        result = Result.read(folder)
        assert (folder / "report.html").read_text().rstrip().endswith("</html>")
        assert all(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        if result.status != "refused":
            assert result.degraded or any((folder / "3d").glob("*.png"))
            for series in (folder / "axial", folder / "slabs" / "axial"):
                files = sorted(series.glob("*.dcm"))
                last = dcmread(files[-1])
                assert len(last.PixelData) == 2 * last.Rows * last.Columns
                assert [int(re.sub(r"\D", "", file.stem)) for file in files] == list(range(1, last.InstanceNumber + 1))
        sent = [*folder.glob("slabs/*/*.dcm"), *folder.glob("summary/*.dcm")] if result.status == "aligned" else []
        self.for_pacs[result.job] = {instance_uid(file) for file in sent}
        self.results.append(result)


def instance_uid(file):
    return read_file_meta_info(file).MediaStorageSOPInstanceUID
