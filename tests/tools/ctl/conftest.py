from tests.ctl.hosts import ctl
from tests.netns.conftest import make_lab

__all__ = ["ctl", "make_lab"]
