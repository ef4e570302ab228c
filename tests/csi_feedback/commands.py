"""Calls `nwdaf-fl csi` in this process."""

from click.testing import CliRunner

from nwdaf_testbed.cli.csi import csi


def call(*arguments):
    result = CliRunner().invoke(csi, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
