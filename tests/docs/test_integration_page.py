"""Runs the commands of docs/integration.md as they stand, but on free ports."""

import os
import re
import signal
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.needs import need
from benchmarks.harness.runs import COMMAND, ROOT, FinishedRun
from nwdaf_ml.model import decode_model
from nwdaf_sbi.http.ports import reserve_port
from tests.support.official_schemas import check_trace

PAGE = (ROOT / "docs/integration.md").read_text()


@contextmanager
def staying_up(command, **options):
    with subprocess.Popen(
        ["bash", "-c", f"exec {command}"], stdout=subprocess.PIPE, **options
    ) as up:
        try:
            assert any(b"Ctrl-C" in line for line in up.stdout)
            yield
        finally:
            up.send_signal(signal.SIGINT)
            up.communicate()


def test_the_page_shows_the_example_as_it_is():
    (shown,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert textwrap.indent(shown, "    ") in (ROOT / "examples/consumer_api.py").read_text()


def test_curl_a_generated_client_and_the_python_api_each_get_the_model(tmp_path):
    need("curl"), need("jq")
    for folder in ("examples", "scenarios", "openapi"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}}

    def shell(commands):
        bash = ["bash", "-euo", "pipefail", "-c", commands]
        done = subprocess.run(bash, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    with reserve_port("127.0.0.1") as nrf, reserve_port("127.0.0.1") as callback:
        port, unused = (str(each.getsockname()[1]) for each in (nrf, callback))
        page = re.sub(
            r"\b(29510|8080)\b", lambda found: {"29510": port}.get(found[0], unused), PAGE
        )
        core, curl, generated, python = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
        run, up = (f"{line} --set nrf.port={port}" for line in core.splitlines())
        shell(run)
        with staying_up(f"{up} --out up", **options):
            output = shell(curl + generated + python)

    assert "WARNING" not in output.upper(), output
    trained = (tmp_path / "trained/model.safetensors").read_bytes()
    assert decode_model(trained).task == "line"
    for name in ("downloaded", "generated"):
        assert (tmp_path / f"{name}.safetensors").read_bytes() == trained
    up = FinishedRun(tmp_path / "up", 0, "", "")
    assert re.findall(r"round (\d): 0\.", output) == list("12345")
    assert (tmp_path / "line.safetensors").read_bytes() != trained
    assert up.events("accuracy_in_use")[0]["degraded"] is False
    assert check_trace(up.trace)["POST /nnwdaf-mlmodelprovision/v1/subscriptions"] == 2
