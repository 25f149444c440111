from tests.needs import need_tools


def without_privileges():
    """Starts a command as a user with no capability, who can still read this checkout."""
    need_tools("unshare")
    return ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
