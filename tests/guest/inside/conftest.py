from tests.netns.conftest import make_lab
from tests.reach.conftest import link, net
from tests.tools.ctl.hosts import ctl

__all__ = ["ctl", "link", "make_lab", "net"]
