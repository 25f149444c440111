"""What is behind `mrc map`. Its interface is the command; the modules are private."""

__all__: list[str] = []
