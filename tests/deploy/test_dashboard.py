"""The Grafana dashboard's queries, on a real Prometheus that scrapes two web processes."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from string import Template

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from apps.operations.metrics import DESCRIPTIONS
from apps.replays.demo import prepare_demo
from tests.dashboard.scenes import assess
from tests.harness.chart import CHART
from tests.harness.processes import HOST, Process, free_port

DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = {panel["title"]: panel["targets"][0] for panel in DASHBOARD["panels"]}


def metric_of(query):
    (name,) = re.findall(r"karpweb_(\w+)", query)
    return name


@pytest.fixture
def scraped(db, client):
    assess(prepare_demo(history_seconds=600))
    return client.get("/metrics").text


@pytest.fixture
def prometheus(program, scraped, tmp_path):
    class Web(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(scraped.encode())

        def log_message(self, *_):
            pass

    def ask(path, **parameters):
        reply = session.get(f"http://{address}/api/v1/{path}", params=parameters, timeout=60)
        reply.raise_for_status()
        return reply.json()["data"]

    def has_scraped_both_twice():
        with suppress(requests.RequestException):
            return len(ask("query", query="count_over_time(karpweb_info[1h]) > 1")["result"]) == 2

    address, session = f"{HOST}:{free_port()}", requests.Session()
    session.trust_env = False
    with ThreadingHTTPServer((HOST, 0), Web) as web:
        threading.Thread(target=web.serve_forever, args=(0.05,), daemon=True).start()
        pods = [{"targets": [f"{HOST}:{web.server_port}"], "labels": {"pod": n}} for n in "ab"]
        job = {"job_name": "karpweb", "scrape_interval": "500ms", "static_configs": pods}
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        # Debian's build has defaults of its own for both paths.
        paths = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = [program("prometheus"), *paths, f"--web.listen-address={address}"]
        process = Process(command, tmp_path / "prometheus.log", cwd=tmp_path).start()
        try:
            process.wait_for(has_scraped_both_twice)
            yield ask
        finally:
            process.kill()
            web.shutdown()


def test_every_query_answers_and_counts_no_replica_twice(prometheus, scraped):
    samples = [s for family in text_string_to_metric_families(scraped) for s in family.samples]

    def answer(query, nodepool=".*"):
        query = Template(query).substitute(cluster="default", nodepool=nodepool)
        return prometheus("query", query=query)["result"]

    def total(series):
        return sum(float(each["value"][1]) for each in series)

    for title, target in QUERIES.items():
        series, name = answer(target["expr"]), metric_of(target["expr"])
        assert name in DESCRIPTIONS and series, title
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert all(each["metric"].keys() <= legend for each in series), title
        assert any(each["metric"].keys() == legend for each in series), title
        # The counters do not move between scrapes.
        exported = sum(s.value for s in samples if s.name == f"karpweb_{name}")
        assert total(series) == pytest.approx(0 if name.endswith("_total") else exported), title

    cost = QUERIES["Cost per hour"]["expr"]
    assert 0 < total(answer(cost, "batch")) < total(answer(cost))
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        match = {"match[]": Template(selector).substitute(cluster=".*")}
        assert "default" in prometheus(f"label/{label}/values", **match)


def test_the_chart_offers_it_to_grafanas_sidecar(helm):
    objects = {each["metadata"]["name"]: each for each in helm.render("grafana.enabled=true")}
    assert objects["karpweb-dashboard"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(objects["karpweb-dashboard"]["data"]["karpweb.json"]) == DASHBOARD
