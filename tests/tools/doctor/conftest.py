from tests.tools.perf.conftest import make_lab, no_settings_from_outside, server

__all__ = ["make_lab", "no_settings_from_outside", "server"]
