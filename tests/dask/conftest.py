from tests.netns.conftest import make_lab

__all__ = ["make_lab"]
