"""An NF's state folder: what a power cut can do to it, and who may use it."""

import asyncio
import os
from contextlib import AsyncExitStack

import sqlalchemy as sql

from benchmarks.harness.runs import COMMAND
from nwdaf_sbi.models.model_files import ModelFiles
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.settings import NfSettings

FULL = 2


async def test_a_file_and_its_folder_entry_are_synced_before_it_can_be_named(tmp_path, monkeypatch):
    nf, synced = NetworkFunction("NWDAF", NfSettings(name="nf", port=1, state_dir=tmp_path)), {}
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: os.fstat(file).st_size})
    )
    path = tmp_path / "models" / (await ModelFiles(nf, "process").put(b"model")).name
    assert synced[path.stat().st_ino] == len(b"model")
    assert {folder.stat().st_ino for folder in path.parents[:3]} <= synced.keys()
    with nf.store.transaction() as transaction:
        assert transaction.connection.execute(sql.text("PRAGMA synchronous"), {}).fetchone() == (
            FULL,
        )


async def test_a_second_process_is_kept_out_of_the_state_folder(fl_core, caplog):
    with caplog.at_level("INFO"):
        folder = (await fl_core.start("udm")).nf.settings.state_path
    assert str(folder) in caplog.text

    options = ["--port", str(fl_core.free_port()), "--state-dir", folder]
    second = await asyncio.create_subprocess_exec(
        COMMAND, "serve", "nrf", *options, stderr=asyncio.subprocess.PIPE
    )
    try:
        message = (await asyncio.wait_for(second.communicate(), 60))[1].decode()
    finally:
        if second.returncode is None:
            second.kill()
    assert (second.returncode, message.count("\n")) == (1, 1)
    assert f"another process uses the state folder {folder}" in message


async def test_a_client_whose_files_were_damaged_is_prepared_again(fl_core):
    port, crashed = fl_core.free_port(), AsyncExitStack()

    async def gate(round):
        if round == 2 and not fl_core.events("stopped", nf="a"):
            client.nf._shutdown_hooks.clear()
            await crashed.aclose()
            for path in fl_core.folder.glob("a/models/*/*"):
                path.write_bytes(b"")
            await fl_core.start("client", "a", port=port)
        return False

    client = await fl_core.start("client", "a", port=port, stack=crashed)
    await fl_core.start("client", "b")
    await fl_core.start("server", None, gate, wait_for_clients_s=0)
    assert (await fl_core.result(max_rounds=3)).outcome == "max_rounds"
