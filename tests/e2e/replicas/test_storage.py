"""The store behaves the same on SQLite and PostgreSQL, and PostgreSQL fences its writers."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nrf.settings import NrfSettings
from nwdaf_sbi.errors import SetupError, Unavailable
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.models.model_files import ModelFiles
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.storage.database import leases, metadata, open_database
from nwdaf_sbi.storage.replicas import shared_store
from nwdaf_sbi.storage.replicas.leases import Leases
from nwdaf_sbi.storage.replicas.shared_store import SharedStore
from nwdaf_sbi.storage.store import Message, VersionConflict


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/state.sqlite"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def engine(postgres):
    opened = open_database(postgres.new_database())
    yield opened
    opened.dispose()


def nf_on(url, folder, name="nf"):
    settings = NfSettings(name=name, port=1, state_dir=folder, database_url=url)
    return NetworkFunction("NWDAF", settings)


def write(store, key, body, **options):
    with store.transaction() as transaction:
        if body is None:
            transaction.delete("kind", key)
        else:
            transaction.put("kind", key, body, **options)


def test_documents_are_versioned_and_belong_to_one_nf(url, tmp_path):
    store, other = nf_on(url, tmp_path).store, nf_on(url, tmp_path, "other").store
    write(store, "a", "één", version=0)
    write(store, "a", "two", version=1)
    for stale in (0, 1):
        with pytest.raises(VersionConflict):
            write(store, "a", "three", version=stale)
    assert store.read("kind", "a") == ("two", 2)
    assert store.read("kind", "a\0") is None
    assert other.read_all("kind") == {}
    write(store, "a", None)
    assert store.count("kind") == 0


def test_a_change_and_its_messages_commit_together_or_not_at_all(url, tmp_path):
    store = nf_on(url, tmp_path).store
    store.on_queued = lambda queue: None
    with pytest.raises(VersionConflict), store.transaction() as transaction:
        transaction.send("lost", Message(url="http://peer.example/0"))
        transaction.put("kind", "a", "body", version=7)
    with store.transaction() as transaction:
        for number in (1, 2):
            transaction.send("kept", Message(url=f"http://peer.example/{number}"))
    assert store.waiting_queues() == ["kept"]
    assert store.first_in_queue("kept")[1].url.endswith("/1")


async def test_model_files_outlast_a_restart_until_they_are_not_retained(url, tmp_path):
    nf = nf_on(url, tmp_path)
    files, neighbour = ModelFiles(nf, "a_"), ModelFiles(nf, "ab")
    large = bytes(range(256)) * 8000
    kept, dropped, beside = await files.put(large), await files.put(b"x"), await neighbour.put(b"y")
    files.retain([kept, None])
    restarted = nf_on(url, tmp_path)
    assert restarted.id == nf.id
    assert [restarted.files.read(each.name) for each in (kept, beside)] == [large, b"y"]
    with pytest.raises(FileNotFoundError):
        restarted.files.size(dropped.name)


def test_the_migrations_give_the_declared_schema_and_a_newer_one_is_refused(url):
    with open_database(url).begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        connection.execute(sql.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer release"):
        open_database(url)


def test_settings_that_cannot_work_name_the_cause_and_no_password(tmp_path, postgres):
    def refusal(kind=NrfSettings, **settings):
        with pytest.raises(SetupError) as raised:
            NetworkFunction("NRF", kind(name="nf", port=1, state_dir=tmp_path, **settings))
        assert "hush" not in str(raised.value)
        return str(raised.value)

    with reserve_port("127.0.0.1") as closed:
        down = f"postgres://user:hush@127.0.0.1:{closed.getsockname()[1]}/db"
        assert "cannot open the database" in refusal(database_url=down)
    for unusable in ("mysql://user:hush@db.example/db", "user:hush@db.example"):
        assert "must be a postgresql://" in refusal(database_url=unusable)
    assert "needs a PostgreSQL" in refusal(redis_url="redis://cache.example")
    assert "only an NRF or a server" in refusal(NfSettings, redis_url="redis://cache.example")
    assert "redis_url" in refusal(database_url=postgres.new_database(), redis_url="cache:6379")


def test_one_process_on_sqlite_loads_no_driver_of_a_server(tmp_path):
    program = (
        "import sys; from nrf.app import *; NrfApp(NrfSettings(state_dir=sys.argv[1]));"
        "assert not {'redis', 'psycopg'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_replicas_that_start_together_agree_on_a_constant(engine):
    stores = [SharedStore(engine, "nf", 60) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda store: store.constant("id", lambda: str(id(store))), stores)
        assert len(set(made)) == 1


@pytest.mark.parametrize("writes", [2, 30])
def test_a_mirror_catches_up_even_from_beyond_the_kept_changes(engine, monkeypatch, writes):
    monkeypatch.setattr(shared_store, "KEPT_CHANGES", 5)
    writer, reader, mirror = SharedStore(engine, "nf", 60), SharedStore(engine, "nf", 60), {}
    writer.mirror("kind", lambda key, body: None, list)
    write(writer, "gone", "soon")
    reader.mirror("kind", mirror.__setitem__, mirror.keys)
    write(writer, "gone", None)
    for number in range(writes):
        write(writer, str(number), "body")
    reader.catch_up()
    assert mirror == {"gone": None} | writer.read_all("kind")


async def test_an_owner_whose_clock_hides_its_lost_lease_cannot_write(engine):
    first, second = Leases(engine, "nf", 600), Leases(engine, "nf", 600)
    store = SharedStore(engine, "nf", 600)
    with first.request("work") as old, second.request("work") as new:
        await first.refresh()
        await second.refresh()
        assert (old.won.is_set(), new.won.is_set()) == (True, False)
        store.lease.set(old)
        write(store, "a", "by the owner")

        with engine.begin() as connection:
            connection.execute(leases.update().values(expires=sql.func.now()))
        await second.refresh()
        assert new.won.is_set()
        old.check()
        with pytest.raises(Unavailable):
            write(store, "a", "by the former owner")
        assert old.lost.is_set()
    assert store.read("kind", "a") == ("by the owner", 1)


async def test_a_replica_that_freezes_in_a_transaction_blocks_nobody_for_long(engine):
    frozen, other = SharedStore(engine, "nf", 1), SharedStore(engine, "nf", 60)
    with pytest.raises(Unavailable), frozen.transaction() as transaction:
        await asyncio.to_thread(write, other, "a", "by the other")
        transaction.put("kind", "a", "by the frozen one")
    assert other.read("kind", "a") == ("by the other", 1)
