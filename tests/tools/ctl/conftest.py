from tests.netns.conftest import make_lab
from tests.tools.ctl.hosts import ctl

__all__ = ["ctl", "make_lab"]
