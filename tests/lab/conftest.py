from tests.netns.conftest import lab, make_lab

__all__ = ["lab", "make_lab"]
