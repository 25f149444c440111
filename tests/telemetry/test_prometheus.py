import asyncio
import http.client
import subprocess
import sys

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import mrc
from mrc.telemetry import PrometheusCollector, PrometheusServer
from tests.api.peers import PATIENCE, eventually, join
from tests.needs import need_tools
from tests.telemetry.traffic import LOOPBACKS, SIZE, write


class Scrape:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text.decode()))
        self.samples = [sample for family in self.families for sample in family.samples]

    def sum(self, name, **labels):
        found = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, name
        return sum(found)

    def values(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}

    def counters(self):
        counted = (s for family in self.families if family.type != "gauge" for s in family.samples)
        return {(sample.name, *sample.labels.items()): sample.value for sample in counted}


def scraper(*endpoints, **limits):
    registry = CollectorRegistry()
    registry.register(PrometheusCollector(*endpoints, **limits))
    return lambda: Scrape(generate_latest(registry))


def test_a_real_scrape_on_loopback(open_pair):
    pair = open_pair(interfaces=LOOPBACKS, paths=8)
    write(pair, times=3)
    with PrometheusServer(pair.client, pair.server, port=0, paths=1) as server:
        assert server._server.socket.getsockname() == ("127.0.0.1", server.port)
        web = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        web.request("GET", "/metrics")
        scrape = Scrape(web.getresponse().read())
        web.close()
        with pytest.raises(OSError, match=f"cannot serve metrics on 127.0.0.1 port {server.port}"):
            PrometheusServer(pair.client, port=server.port)
    with pytest.raises(ConnectionRefusedError):
        web.connect()
    stats, port = pair.outgoing.stats(), str(pair.client.port)
    for scope in "endpoint", "plane", "connection":
        assert scrape.sum(f"mrc_{scope}_acknowledged_bytes_total", port=port) == stats.bytes_sent >= 3 * SIZE
        assert scrape.sum(f"mrc_{scope}_received_bytes_total", port=str(pair.server.port)) == stats.bytes_sent
    assert scrape.sum("mrc_path_sent_packets_total", port=port) == stats.packets_sent
    assert scrape.sum("mrc_path_rtt_seconds_count") == scrape.sum("mrc_connection_rtt_seconds_count") > 0
    completion = "mrc_connection_completion_seconds"
    assert scrape.sum(f"{completion}_count", peer=pair.outgoing.peer) == 3
    assert scrape.sum(f"{completion}_sum", port=port) == stats.completion_histogram.sum
    for place, bound in enumerate([*map(repr, mrc.Histogram.bounds[:-1]), "+Inf"]):
        below = sum(stats.completion_histogram.counts[: place + 1])
        assert scrape.sum(f"{completion}_bucket", port=port, le=bound) == below
    assert len({(s.name, *s.labels.items()) for s in scrape.samples}) == len(scrape.samples)


def test_labels_are_bounded_and_totals_still_count_everything(open_pair):
    pair = open_pair(paths=4)
    scrape = scraper(pair.client, connections=3, paths=1)
    links = [join(pair.client, pair.server) for _ in range(2)]
    few = scrape()
    links += [join(pair.client, pair.server) for _ in range(37)]
    write(pair, connection=links[-1][0])
    many = scrape()
    assert len(many.samples) == len(few.samples)
    assert many.values("connection") == few.values("connection") and len(many.values("connection")) == 3
    assert len({s.labels["connection"] for s in many.samples if "path" in s.labels}) == 1
    assert (many.sum("mrc_endpoint_connections"), many.sum("mrc_endpoint_unlisted_connections")) == (40, 37)
    assert many.sum("mrc_connection_sent_bytes_total") < SIZE <= many.sum("mrc_endpoint_sent_bytes_total")
    assert not scraper(pair.client)().values("path")
    assert not scraper(pair.client, connections=0)().values("connection")


def test_no_counter_goes_back_when_a_connection_or_the_endpoint_ends(pair):
    scrape = scraper(pair.client)
    outgoing, incoming = join(pair.client, pair.server)
    write(pair, connection=outgoing)
    pair.client._handle.deny(1, True)
    before = scrape()
    assert before.sum("mrc_endpoint_events_total", kind="path_denied") == 2
    write(pair, connection=outgoing)
    outgoing.close()
    del outgoing, incoming
    eventually(lambda: len(scrape().values("connection")) == 1)
    after = scrape()
    pair.client.close()
    closed = scrape()
    for earlier, later in (before, after), (after, closed):
        now = later.counters()
        for key, value in earlier.counters().items():
            assert now[key] >= value if key in now else key[0].startswith("mrc_connection"), key
    assert closed.sum("mrc_endpoint_operations_total") == 2 and closed.sum("mrc_endpoint_connections") == 0


def test_a_bucket_that_wraps_keeps_counting(pair, monkeypatch):
    def snapshot(*arguments, real=pair.client._handle.snapshot, **options):
        reading = real(*arguments, **options)
        reading["totals"]["completion_histogram"]["counts"][3] = counts.pop(0)
        return reading

    counts, scrape = [2**32 - 2, 5, 6], scraper(pair.client)
    monkeypatch.setattr(pair.client._handle, "snapshot", snapshot)
    seen = [scrape().sum("mrc_endpoint_completion_seconds_count") for _ in range(3)]
    assert seen == [2**32 - 2, 2**32 + 5, 2**32 + 6]


def test_an_odd_interface_name_stays_text(make_lab):
    need_tools("ip")
    with make_lab(hosts=1, planes=1).hosts[0].enter():
        subprocess.run(["ip", "link", "set", "lo", "down", "name", b'a"}\x1b\\\xff', "up"], check=True)
        with mrc.Endpoint(0, interfaces="127.0.0.1") as endpoint:
            _kept = join(endpoint, endpoint)
            assert scraper(endpoint, paths=1)().values("interface") == {r'a"}\x1b\\udcff'}


def test_an_asyncio_endpoint(pair):
    async def main():
        async with mrc.aio.Endpoint() as endpoint:
            connection = await endpoint.connect(("127.0.0.1", pair.server.port))
            await connection.send(b"hello")
            return scraper(endpoint)()

    assert asyncio.run(main()).sum("mrc_connection_operations_total") == 1


def test_bad_arguments(pair):
    with pytest.raises(TypeError, match="not Connection"):
        PrometheusCollector(pair.outgoing)
    with pytest.raises(TypeError, match="at least one"):
        PrometheusCollector()
    with pytest.raises(ValueError, match="paths is -1"):
        PrometheusCollector(pair.client, paths=-1)
    registry = CollectorRegistry()
    registry.register(PrometheusCollector(pair.client))
    with pytest.raises(ValueError, match="Duplicate"):
        registry.register(PrometheusCollector(pair.server))


def test_without_the_extra_only_the_collector_fails_and_says_why():
    source = "import sys; sys.modules['prometheus_client'] = None\n"
    source += "import mrc.telemetry as t; t.PrometheusCollector()"
    errors = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stderr
    assert errors.endswith("need prometheus_client: pip install 'mrc-transport[prometheus]'\n")
