import argparse

from mrc.wireshark import PLUGIN

if __name__ == "__main__":
    argparse.ArgumentParser(
        prog="python -m mrc.wireshark",
        description="Print the path of the Wireshark dissector, for 'tshark -X lua_script:PATH'.",
    ).parse_args()
    print(PLUGIN)
