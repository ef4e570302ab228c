"""One NF in a process of its own, as under `serve`."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import json_merge_patch
from fastapi import FastAPI
from prometheus_client import Info, ProcessCollector
from pydantic_settings import EnvSettingsSource, SettingsError

from nwdaf_ml.errors import InputError
from nwdaf_sbi.http.metrics_port import serving_metrics
from nwdaf_sbi.http.serving import serving
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.telemetry.logs import log_to_stderr
from nwdaf_testbed.config_file import apply_override, read_mapping, validated
from nwdaf_testbed.hosting.nf_process import one_line, run_and_exit
from nwdaf_testbed.hosting.roles import Role, create_app, settings_type


def load_settings(
    role: Role,
    config: Path | None,
    options: dict[str, Any],
    overrides: Iterable[str],
    from_scenario: dict[str, Any] | None = None,
) -> NfSettings:
    model, base = settings_type(role), config.parent if config else Path()
    model.model_rebuild()
    try:
        environment = EnvSettingsSource(
            model,  # type: ignore[arg-type]
            env_prefix="NWDAF_FL_",
            env_nested_delimiter="__",
            case_sensitive=False,
        )()
    except SettingsError as error:
        raise InputError(f"NWDAF_FL_* variables: {error}") from error
    content = json_merge_patch.merge(read_mapping(config) if config else {}, environment, options)
    for assignment in overrides:
        apply_override(content, assignment)
    if from_scenario:
        content = json_merge_patch.merge(from_scenario, content)
    settings = validated(model, content, base)
    if from_scenario and settings.scheme == "https":
        settings.instance_id = None  # The certificate states it.
    return settings if role in ("nrf", "udm", "pcf") else _with_checked_task(role, settings, base)


def _with_checked_task(role: Role, settings: Any, base: Path) -> NfSettings:
    from nwdaf_testbed.scenario.task_checks import checked_data, checked_task

    task = checked_task(settings.task, base, "task")
    if settings.data is not None and not getattr(settings, "aggregates", None):
        settings.data = checked_data(task, settings.data, base, "data")
    for index, other in enumerate(getattr(settings, "other_tasks", ())):
        where = f"other_tasks.{index}"
        task = checked_task(other.task if role == "client" else other, base, where)
        if role == "client":
            other.data = checked_data(task, other.data, base, f"{where}.data")
    checked: NfSettings = settings
    return checked


def serve_until_stopped(
    role: Role,
    settings: Any,
    before_subscribing: Callable[[NetworkFunction, float], Awaitable[None]] | None = None,
) -> NoReturn:
    """Until SIGTERM or Ctrl-C. A consumer also ends with its last model, and prints the result."""

    async def main() -> int:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        hooks: list[Any] = []
        if role == "consumer" and before_subscribing:
            hooks = [None, lambda: before_subscribing(app.state.nf, settings.patience_s)]
        app: FastAPI = create_app(role, settings, *hooks)
        nf, procedure = app.state.nf, getattr(app.state, "procedure", None)
        ProcessCollector(registry=nf.metrics)
        Info("nwdaf_fl", "Which NF this is", registry=nf.metrics).info(
            {"nf": nf.name, "role": role, "version": app.version}
        )
        async with serving_metrics(app), serving(app):
            endings = [stop, *([procedure.finished] if procedure else [])]
            waits = [nf.failure, *(asyncio.create_task(each.wait()) for each in endings)]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await nf.outbox.flush()
        if nf.failure.done():
            return _failed(one_line(nf.failure.result()))
        if procedure and procedure.result:
            return _conclude(asdict(procedure.result), settings)
        # An evicted Job must not count as done.
        return _failed("stopped before the result") if procedure and settings.models else 0

    log_to_stderr()
    run_and_exit(main)


def _conclude(result: dict[str, Any], settings: Any) -> int:
    from nwdaf_testbed.terminal.screen import Terminal

    Terminal().result(result)
    if result["model_sha256"]:
        print(f"Model: {settings.model_path} (SHA-256 {result['model_sha256']})")
    return _failed(result["reason"]) if result["outcome"] == "failed" else 0


def _failed(reason: str) -> int:
    print(f"Error: {reason}", file=sys.stderr)
    return 1
