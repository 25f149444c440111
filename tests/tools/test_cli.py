import pytest

import mrc
from mrc.cli import main


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"mrc {mrc.__version__}\n"


def test_an_unknown_flag_points_to_its_commands_help(capsys):
    assert main(["cp", "-a", "x", "y"]) == 2
    assert "-a (see 'mrc cp --help')" in capsys.readouterr().err
