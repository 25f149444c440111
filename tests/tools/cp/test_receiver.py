"""The receiving end, fed records that a correct sender would not write."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import mrc
from mrc._tools.cp._contents import Checksum, fingerprint, partial_name, small_checksum
from mrc._tools.cp._ends import run_end
from mrc._tools.cp._incoming import put_small
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._tally import Tally
from mrc._tools.cp._wire import CopyFailed, Entry, FrameWriter, Kind, Record
from tests.tools.cp.harness import MIB


def receive(there, entries, *, asked="tree", recursive=True, spoil=b""):
    """Sends every entry whatever the answers are, and returns the problems."""
    orders, problems = Orders([asked], "far", str(there), "", recursive, False, False, "key", "lo"), []
    with (
        mrc.Endpoint(0, interfaces="lo") as far,
        mrc.Endpoint(interfaces="lo") as near,
        ThreadPoolExecutor() as pool,
    ):
        connection = near.connect(far.address)
        frames = FrameWriter(far.accept(10))
        frames.put(Record.SOURCES, 2)
        for entry in entries:
            frames.put(Record.ENTRY, 0, entry.pack())
            frames.put(Record.ASK)
            if entry.kind == Kind.FILE:
                checksum = Checksum()
                checksum.add(0, b"new")
                frames.put(Record.BEGIN, 0, entry.pack())
                frames.put(Record.PIECE, 0, spoil or b"new")
                frames.put(Record.END, 0, checksum.digest())
            else:
                frames.put(Record.PLACE)
        frames.put(Record.FINISH)
        frames.flush()
        pool.submit(run_end, connection, False, orders, Tally(problems.append)).result(30)
    return problems


def file(path):
    return Entry(Kind.FILE, 0o644, 0, 3, path)


@pytest.mark.parametrize("path", [b"../x", b"tree/../../x", b"/x", b"tree//x", b"", b".", b"./x", b"other"])
def test_a_name_that_was_not_asked_for_ends_the_copy(there, path):
    with pytest.raises(CopyFailed, match="not asked for"):
        receive(there, [file(path)])
    assert not os.listdir(there) and os.listdir(there.parent) == ["there"]


@pytest.mark.parametrize("path", [b".profile", b"a/b"])
def test_a_wildcard_admits_no_hidden_file_and_no_folder(there, path):
    with pytest.raises(CopyFailed, match="not asked for"):
        receive(there, [file(path)], asked="*", recursive=False)


def test_no_link_leads_out_of_the_destination(here, there):
    (here / "kept").write_text("old")
    before = here.stat()
    links = [
        Entry(Kind.LINK, 0, 0, 0, b"tree/" + name, bytes(to))
        for name, to in [(b"a", here), (b"b", here / "kept")]
    ]
    folders = [Entry(kind, 0o777, 0, 0, b"tree/a") for kind in (Kind.FOLDER_END, Kind.FOLDER)]
    entries = [
        Entry(Kind.FOLDER, 0o755, 0, 0, b"tree"),
        *links,
        file(b"tree/a/kept"),
        file(b"tree/b"),
        *folders,
    ]
    assert len(receive(there, entries)) == 3
    assert here.stat() == before and (here / "kept").read_text() == "old"
    assert (there / "tree" / "b").read_text() == "new"


@pytest.mark.parametrize("plant", [os.link, os.symlink])
def test_a_link_under_the_partial_name_is_not_written_through(here, there, plant):
    (here / "kept").write_text("old")
    plant(here / "kept", there / os.fsdecode(partial_name(b"tree")))
    assert receive(there, [file(b"tree")]) == []
    assert (here / "kept").read_text() == "old" and (there / "tree").read_text() == "new"


def test_a_wrong_checksum_keeps_the_old_file(there):
    (there / "tree").write_text("old")
    assert receive(there, [file(b"tree")], spoil=b"nev") == [f"{there}/tree: arrived with a wrong checksum"]
    assert os.listdir(there) == ["tree"] and (there / "tree").read_text() == "old"


def test_a_small_file_is_checked_too_and_clears_what_a_killed_copy_left(there):
    (there / os.fsdecode(partial_name(b"a", 1))).write_text("ne")
    folder = os.open(there, os.O_PATH)
    put_small(folder, b"a", file(b"a"), memoryview(b"new"), small_checksum(b"new"))
    with pytest.raises(OSError, match="wrong checksum"):
        put_small(folder, b"a", file(b"a"), memoryview(b"nev"), small_checksum(b"new"))
    os.close(folder)
    assert os.listdir(there) == ["a"] and (there / "a").read_text() == "new"


def test_a_fingerprint_does_not_depend_on_holes(tmp_path):
    with open(tmp_path / "sparse", "w+b", 0) as sparse, open(tmp_path / "dense", "w+b", 0) as dense:
        dense.write(bytes(4 * MIB))
        sparse.truncate(4 * MIB)
        seen = set()
        for offset in 2 * MIB + 9000, 2 * MIB + 90000, MIB - 1:
            for each in sparse, dense:
                os.pwrite(each.fileno(), b"xy", offset)
            seen |= {fingerprint(each.fileno(), 3 * MIB + 1) for each in (sparse, dense)}
    assert len(seen) == 3
