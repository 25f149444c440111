"""The commands. Each is a package whose `__init__` is its whole surface, and none imports another.

They share the modules beside them, and reach the library through its public names and `internals`.
"""
