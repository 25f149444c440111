"""The command, through a remote shell that stays on this host."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

import mrc
from mrc._tools.command import UsageError
from mrc._tools.cp._contents import partial_name
from mrc._tools.cp._ends import dial
from mrc._tools.cp._operands import parse_operand
from mrc._tools.cp._wire import CopyFailed
from tests.needs import need_root, need_tools
from tests.tools.cp.harness import COMMAND, HOST, MIB, copy, noise, picture, shell

ODD_NAMES = ["a b", "$(touch x)", "-r", "new\nline", "*", "é", os.fsdecode(b"\xff\x1b[2J"), "n" * 255]


def plant(top):
    (top / "deep" / "er").mkdir(parents=True)
    (top / "empty").mkdir(mode=0o750)
    for index, size in enumerate([0, 1, 4096, 4097, MIB - 13, MIB, 3 * MIB + 5]):
        (top / "deep" / f"size{size}").write_bytes(noise(size, index))
    for name in [*ODD_NAMES, *map(str, range(2200))]:
        (top / name).write_bytes(os.fsencode(name))
    with open(top / "sparse", "wb") as sparse:
        sparse.seek(5 * MIB + 1)
        sparse.write(b"middle")
        sparse.truncate(20 * MIB)
    (top / "link").symlink_to("deep")
    (top / "dangling").symlink_to("/nowhere/at/all")
    (top / "0").chmod(0o751)
    os.utime(top / "1", ns=(0, -1_500_000_001))
    (top / "deep").chmod(0o555)


def test_a_tree_goes_there_and_back_and_is_not_sent_twice(here, there):
    plant(here / "tree")
    remote, expected = shell(there, "echo a login script says hello"), picture(here / "tree")
    first = copy(*remote, "-r", "tree", f"{HOST}:")
    assert picture(there / "tree") == expected and os.listdir(there) == ["tree"]
    assert (there / "tree" / "sparse").stat().st_blocks * 512 < MIB and first["bytes_sent"] < 6 * MIB

    copy(*remote, "-r", f"{HOST}:~/tree/", "back")
    assert picture(here / "back") == expected

    (there / "tree" / "0").chmod(0o600)
    again = copy(*remote, "-r", "tree", f"{HOST}:")
    assert (again["bytes_sent"], again["files"], again["files_skipped"]) == (0, 2, first["files"] - 2)
    assert picture(there / "tree") == expected


def test_a_file_with_the_same_size_and_time_is_still_compared(here, there):
    for folder, contents in (here, b"new weights"), (there, b"old weights"):
        (folder / "model").write_bytes(contents)
        os.utime(folder / "model", (0, 0))
    assert copy(*shell(there), "model", f"{HOST}:")["files"] == 1
    assert (there / "model").read_bytes() == b"new weights"


@pytest.mark.parametrize(
    ("kept", "sent"), [(noise(3 * MIB)[: 2 * MIB], MIB), (bytes(2 * MIB), 3 * MIB)], ids=["right", "wrong"]
)
def test_a_partial_file_is_used_only_if_it_is_right(here, there, kept, sent):
    (here / "model").write_bytes(noise(3 * MIB))
    (there / os.fsdecode(partial_name(b"model"))).write_bytes(kept)
    assert copy(*shell(there), "model", f"{HOST}:")["bytes_sent"] == sent
    assert os.listdir(there) == ["model"] and (there / "model").read_bytes() == noise(3 * MIB)


def test_remote_names_are_text_but_for_wildcards(here, there):
    for name in "a.pt", "b.pt", ".c.pt", "d[1]", "d1", "$(touch x); `y`":
        (there / name).write_text(name)
    copy(*shell(there), f"{HOST}:*.pt", f"{HOST}:d[1]", f"{HOST}:$(touch x); `y`", ".")
    assert sorted(os.listdir(here)) == ["$(touch x); `y`", "a.pt", "b.pt", "d[1]"]
    assert not (there / "x").exists()


def test_the_destination_is_read_as_cp_reads_it(here):
    (here / "tree").mkdir()
    (here / "tree" / "file").write_text("contents")
    (here / "alias").symlink_to("tree/file")
    for words in (
        ["tree", "out"],
        ["tree", "out"],
        ["tree/.", "flat"],
        ["alias", "flat/"],
        ["alias", "renamed"],
    ):
        copy("-r", *words)
    files = {
        str(path.relative_to(here)) for path in here.rglob("*") if path.is_file() and not path.is_symlink()
    }
    assert files == {"tree/file", "out/file", "out/tree/file", "flat/file", "flat/alias", "renamed"}
    assert "no such folder" in copy("alias", "missing/", status=1)["error"]
    assert "no such folder" in copy("alias", "tree/file", "renamed", status=1)["error"]
    assert "into itself" in copy("-r", "tree", "tree/inner", status=1)["error"]
    assert "two sources are named" in copy("out/file", "flat/file", ".", status=2)["error"]


def test_what_cannot_be_copied_is_named_and_the_rest_arrives(here, there):
    for name in "tree/was-link/file", "tree/was-folder", "tree/was-fifo", "tree/fine":
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text("new")
    os.mkfifo(here / "tree" / "fifo")
    (there / "tree" / "was-folder").mkdir(parents=True)
    (there / "elsewhere").mkdir()
    (there / "tree" / "was-link").symlink_to("../elsewhere")
    os.mkfifo(there / "tree" / "was-fifo")
    problems = copy(*shell(there), "-r", "tree", "missing", f"{HOST}:", status=1)["problems"]
    assert sorted(text.partition(": ")[0] for text in problems) == [
        *(f"{HOST}:./tree/was-{what}" for what in ("fifo", "folder", "link")),
        "missing",
        "tree/fifo",
    ]
    assert (there / "tree" / "fine").read_text() == "new" and not os.listdir(there / "elsewhere")
    assert "add -r" in copy(*shell(there), "tree", f"{HOST}:", status=1)["error"]


def test_a_user_without_privileges_recopies_read_only_folders(here):
    need_root()
    need_tools("setpriv")
    user = {"prefix": ["setpriv", "--bounding-set=-all"]}
    (here / "tree").mkdir()
    (here / "out").mkdir()
    for contents, mode in ("first", 0o4444), ("second!", 0o444):
        (here / "tree" / "file").write_text(contents)
        (here / "tree" / "file").chmod(mode)
        (here / "tree").chmod(0o555)
        copy("-r", "tree", "out", **user)
        assert (here / "out/tree/file").read_text() == contents
        assert (here / "out/tree/file").stat().st_mode & 0o7777 == 0o444
    (here / "tree" / "file").chmod(0)
    assert copy("-r", "tree", "out", status=1, **user)["problems"] == ["tree/file: Permission denied"]


def test_a_full_disk_loses_no_old_file(here, there):
    need_root()
    (here / "model").write_bytes(noise(4 * MIB))
    script = 'mount -t tmpfs -o size=1m tmpfs "$0"; echo old >"$0/model"; "$@"; echo $?'
    script += '; ls -A "$0"; cat "$0/model"'
    command = ["unshare", "-m", "sh", "-c", script, there, *COMMAND, *shell(there), "model", f"{HOST}:"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["1", "model", "old"]
    assert done.stderr == f"mrc: {HOST}:./model: No space left on device\n"


def test_a_host_without_mrc_or_a_failed_login_is_explained(here, there):
    words = ["file", f"{HOST}:"]
    error = copy(*shell(there), "--mrc-path", "no-such-mrc", *words, status=1)["error"]
    assert f"mrc is not installed on {HOST}" in error
    error = copy(*shell(there, "printf 'Denied\\033[2J\\n' >&2; exit 255"), *words, status=1)["error"]
    assert error.endswith("(status 255): Denied\\x1b[2J")
    assert "cannot run the remote shell" in copy("-e", "./no-such-shell", *words, status=1)["error"]


def test_a_terminal_gets_a_bar_and_names_as_text(here):
    (here / "file").write_bytes(noise(MIB))
    (here / "out").mkdir()
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, "file", "[red]\x1b]0;x", "out"], b""
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", 0) as terminal:
            while data := terminal.read(4096):
                shown += data
    assert process.returncode == 1 and "━".encode() in shown
    assert b"[red]\\x1b]0;x: No such file" in shown


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("me@corp@node2:a:b", ("me@corp", "node2", "a:b")),
        ("[fd00::2]:", ("", "fd00::2", ".")),
        ("./a:b", ("", "", "./a:b")),
        (":a", ("", "", ":a")),
    ],
)
def test_operands(text, parts):
    assert parse_operand(text) == (*parts, "")


@pytest.mark.parametrize("text", ["", "-oX=y:file", "a`b`:file", "a b@node2:file"])
def test_a_host_that_a_shell_could_misread_is_refused(text):
    with pytest.raises(UsageError):
        parse_operand(text)


@pytest.mark.parametrize("source", ["/proc/version", "/sys/class/net/lo/mtu"])
def test_a_file_whose_stated_size_is_untrue_is_not_cut_short(here, there, source):
    report = copy(*shell(there), source, f"{HOST}:", status=1)
    assert "does not have the size" in report["error"] and not os.listdir(there)


def test_the_summary_says_that_the_rest_was_copied(here, there):
    (here / "present").write_text("x")
    done = subprocess.run(
        [*COMMAND, *shell(there), "-C", "absent", "present", f"{HOST}:"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "absent" in done.stderr
    assert done.stdout.startswith("1 file,") and "not everything was copied" in done.stdout


def test_a_uri_is_read_as_scp_reads_it(here):
    assert parse_operand("scp://me@[::1]:22//a%20b") == ("me", "::1", "/a b", "22")
    assert parse_operand("scp://node") == ("", "node", ".", "")
    for bad in "scp://node:path", "scp://-oX/a", "scp://node/%00":
        with pytest.raises(UsageError):
            parse_operand(bad)
    report = copy("-e", "sh -c 'echo \"$@\" >&2' -", "-v", "scp://me@node:2222/a", ".", status=1)
    assert report["error"].endswith(": -v -p 2222 -l me node mrc cp --agent")


def test_each_address_that_udp_did_not_reach_is_explained():
    with mrc.Endpoint(interfaces="lo") as endpoint, pytest.raises(CopyFailed, match=r"first.*second"):
        dial(endpoint, ["127.0.0.1:first", "127.0.0.1:second"])
