import os

# These need the guest's kernel. Outside they are not collected at all; test_guest.py answers for them.
collect_ignore = [] if os.environ.get("MRC_GUEST") else ["inside"]
