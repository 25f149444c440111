import errno
import socket
from pathlib import Path

import pytest


def test_the_guest_has_no_network_and_cannot_write_to_the_tree():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with pytest.raises(OSError) as caught:
        Path(__file__).with_name("written").touch()
    assert caught.value.errno == errno.EROFS
