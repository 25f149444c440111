import errno
import io
import json

import pytest

from mrc.telemetry import JsonLinesWriter
from tests.api.peers import eventually, join
from tests.telemetry.traffic import write


def parse(text, kind):
    lines = [json.loads(line) for line in text.splitlines()]
    assert {line["schema_version"] for line in lines} == {1}
    return [line for line in lines if line["type"] == kind]


def test_a_file_is_appended_to_at_each_interval_and_on_closing(pair, tmp_path):
    path = tmp_path / "mrc.jsonl"
    path.write_text('{"schema_version": 1, "type": "earlier"}\n')
    join(pair.client, pair.server)
    with JsonLinesWriter(pair.client, path, interval=0.01, connections=1, paths=1) as writer:
        eventually(lambda: path.read_text().count("snapshot") >= 3)
        write(pair)
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write()
    snapshots = parse(path.read_text(), "snapshot")
    assert parse(path.read_text(), "earlier")
    assert (snapshots[0]["totals"]["operations"], snapshots[-1]["totals"]["operations"]) == (0, 1)
    [connection] = snapshots[-1]["connections"]
    assert connection["peer"] == pair.outgoing.peer and len(connection["paths"]) >= 128


def test_each_event_is_written_once_and_gaps_are_counted(pair):
    file, handle = io.StringIO(), pair.client._handle
    with JsonLinesWriter(pair.client, file, interval=None) as writer:
        handle.deny(7, True)
        writer.write()
        for turn in range(1100):
            handle.deny(3, turn % 2 == 0)
    events = parse(file.getvalue(), "event")
    assert len(parse(file.getvalue(), "snapshot")) == 2
    assert [(e["kind"], e["port"]) for e in events if e["path"] == 7] == [("path_denied", pair.client.port)]
    assert sum(event["missed"] for event in events) == events[-1]["serial"] - len(events) >= 1100 - 1024


def test_a_full_disk_is_logged_once_and_loses_no_event(pair, caplog):
    class Disk(io.StringIO):
        full, refusals = False, 0

        def write(self, text):
            if self.full:
                self.refusals += 1
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(text)

    disk = Disk()
    with JsonLinesWriter(pair.client, disk, interval=0.01):
        disk.full = True
        pair.client._handle.deny(7, True)
        eventually(lambda: disk.refusals >= 3)
        disk.full = False
    assert [event["path"] for event in parse(disk.getvalue(), "event")].count(7) == 1
    assert caplog.text.count("No space left") == 1


def test_it_stops_with_its_endpoint(pair):
    file = io.StringIO()
    with JsonLinesWriter(pair.client, file, interval=0.01) as writer:
        pair.client.close()
        eventually(lambda: not writer._thread.is_alive())
    assert parse(file.getvalue(), "snapshot")[-1]["connections"] == []


def test_bad_arguments_fail_at_the_call(pair, tmp_path):
    with pytest.raises(ValueError, match="interval is 0"):
        JsonLinesWriter(pair.client, tmp_path / "never", interval=0)
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError):
        JsonLinesWriter(pair.client, tmp_path / "missing" / "file")
    for file in 3, io.BytesIO():
        with pytest.raises(TypeError):
            JsonLinesWriter(pair.client, file)
