"""A real Prometheus server that scrapes one loopback port."""

import contextlib
import json
import subprocess
from urllib.parse import urlencode

from . import subjects
from .processes import free_port, http_get, running


class Prometheus:
    def __init__(self, port):
        self._port = port

    def api(self, path, **parameters):
        url = f"http://127.0.0.1:{self._port}/api/v1/{path}?{urlencode(parameters)}"
        return json.loads(http_get(url))["data"]

    def query(self, promql):
        """The instant vector, as (labels, value) pairs. It is empty until the first scrape."""
        return [(row["metric"], float(row["value"][1])) for row in self.api("query", query=promql)["result"]]


@contextlib.contextmanager
def scraping(target_port, folder, *features):
    port = free_port()
    job = {"job_name": "app", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    command = [
        subjects.program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
        f"--enable-feature={','.join(['exemplar-storage', *features])}",
    ]
    with running(command, cwd=folder, port=port, stderr=subprocess.DEVNULL):
        yield Prometheus(port)
