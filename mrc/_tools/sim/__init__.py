"""The simulator behind `mrc sim`: the real protocol engine on a network in virtual time.

The command and its JSON are the public interface. The modules here are private.
"""

__all__: list[str] = []
