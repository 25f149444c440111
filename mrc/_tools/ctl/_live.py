"""Inspects and steers running endpoints through their control sockets."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from mrc import Error
from mrc._tools.admin_client import Client, Listing, list_endpoints, talking_to
from mrc._util.records import Record

_POLL_SECONDS = 0.1
_MOST_CONNECTIONS = 16  # whose paths one request may list
_WORST_FIRST = ("denied", "assumed_bad", "skip", "good")


def summary(client: Client) -> Record:
    stats = client.request({"command": "stats", "paths": 0})
    planes = [plane for each in stats["connections"] for plane in each["planes"]]
    return {
        "connections": len(stats["connections"]),
        "planes": sorted({str(plane["interface"]) for plane in planes}),
        "down": sorted({str(p["interface"]) for p in planes if p["state"] in ("silent", "link_down")}),
        "denied": [int(ev) for ev in stats["denied"]],
        "drained": [str(interface) for interface in stats["drained"]],
    }


def evs(client: Client) -> Record:
    """Each EV's packets, summed over the first connections, with its worst state in any of them."""
    stats = client.request({"command": "stats", "paths": _MOST_CONNECTIONS, "connections": _MOST_CONNECTIONS})
    rows: dict[int, Record] = {}
    for connection in stats["connections"]:
        for path in connection["paths"]:
            number, port = int(path["index"]), int(path["source_port"])
            blank = {"ev": number, "source_port": port, "planes": [], "state": "good", "sent": 0, "lost": 0}
            row = rows.setdefault(number, blank)
            row["state"] = min(row["state"], path["state"], key=_WORST_FIRST.index)
            row["sent"] += int(path["sent"])
            row["lost"] += int(path["lost"])
            if path["plane"] is not None:
                row["planes"] = sorted(
                    {*row["planes"], str(connection["planes"][path["plane"]]["interface"])}
                )
    return {"evs": [rows[number] for number in sorted(rows)]}


def _set_all(client: Client, command: str, key: str, flag: str, items: Sequence[object], on: bool) -> Record:
    """If the endpoint refuses one, the others are put back."""
    before = summary(client)[flag]
    with contextlib.ExitStack() as undo:
        for item in items:
            client.request({"command": command, key: item, flag: on})
            undo.callback(client.request, {"command": command, key: item, flag: item in before})
        undo.pop_all()
    return summary(client)


def deny(client: Client, numbers: Sequence[int], denied: bool) -> Record:
    return _set_all(client, "deny", "ev", "denied", numbers, denied)


def drain(client: Client, interfaces: Sequence[str], drained: bool) -> Record:
    for connection in client.request({"command": "stats", "paths": 0})["connections"] if drained else ():
        working = {plane["interface"] for plane in connection["planes"] if plane["state"] == "up"}
        if working and working <= set(interfaces):
            raise Error(f"that would leave no working plane to {connection['peer']!a}")
    return _set_all(client, "drain", "interface", "drained", interfaces, drained)


def _read_event(endpoint: Listing, event: Record, after: int) -> Record:
    texts = {key: str(event[key]) for key in ("kind", "interface", "local", "remote", "detail")}
    return {
        "pid": endpoint.pid,
        "port": endpoint.port,
        "serial": int(event["serial"]),
        "time": min(max(0.0, float(event["time"])), 2.0**33),
        "connection": int(event["connection"]),
        "ev": None if event["path"] is None else int(event["path"]),
        "missed": int(event["serial"])
        - after
        - 1,  # just before this one, as the endpoint keeps only so many
        **texts,
    }


def events(endpoints: Sequence[Listing], follow: bool) -> Iterator[Record]:
    """What each endpoint remembers, in order of time; then, if following, the rest until all close."""
    serials = dict.fromkeys(endpoints, 0)
    while serials:
        fresh = []
        for endpoint in list(serials):
            try:
                with talking_to(endpoint) as client:
                    for event in client.request({"command": "events", "after": serials[endpoint]})["events"]:
                        fresh.append(_read_event(endpoint, event, serials[endpoint]))
                        serials[endpoint] = fresh[-1]["serial"]
            except Error:
                time.sleep(_POLL_SECONDS)  # A closing endpoint's name lingers for a moment.
                if endpoint in list_endpoints():
                    raise
                del serials[endpoint]
        yield from sorted(fresh, key=lambda event: event["time"])
        if not follow:
            return
        time.sleep(_POLL_SECONDS)
