from tests.api.conftest import open_pair, pair

__all__ = ["open_pair", "pair"]
