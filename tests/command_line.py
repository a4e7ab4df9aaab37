"""The command line, run in the test process so that tests share imports and compiled code."""

import contextlib
import io
import json
import sys
from unittest import mock

import pytest

from policyiter.cli import main


def run_command(*arguments, exit_code=0):
    """Assert the exit code, and return stdout if it is 0, otherwise stderr."""
    with (
        mock.patch.multiple(sys, argv=["policyiter", *map(str, arguments)], path=list(sys.path)),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    assert exit_info.value.code == exit_code, stderr.getvalue()
    return (stderr if exit_code else stdout).getvalue()


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json"))
