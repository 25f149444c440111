"""The controller behind `mrc ctl`. Its interface is the command and the file format; the modules are private.

`_config.load` and `_profile.load_profile` need neither pyroute2 nor privileges.
"""

__all__: list[str] = []
