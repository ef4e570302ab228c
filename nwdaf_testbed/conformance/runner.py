"""Starts the suite's mock peers, runs the checks of one role, and cleans up."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import listening
from nwdaf_sbi.openapi.official_files import OfficialFiles
from nwdaf_testbed.conformance.check import Check, Result
from nwdaf_testbed.conformance.config import ConformConfig, Role
from nwdaf_testbed.conformance.identities import identities
from nwdaf_testbed.conformance.peers import (
    CUSTOM_PEER,
    CUSTOM_TYPE,
    profile_under_test,
    register_requester,
)
from nwdaf_testbed.conformance.session import Session, SuiteRun
from nwdaf_testbed.conformance.topic import topic_of
from nwdaf_testbed.conformance.verdicts import NotReached, Violation
from nwdaf_testbed.conformance.wire import Wire


async def run_checks(
    role: Role,
    url: str,
    config: ConformConfig,
    checks: Iterable[Check],
    on_result: Callable[[Result], None] = lambda _: None,
) -> tuple[SuiteRun, list[Result]]:
    results = []
    async with _running_peers(role, url, config) as run:
        for check in checks:
            results.append(await check.perform(run))
            on_result(results[-1])
    return run, results


@asynccontextmanager
async def _running_peers(role: Role, url: str, config: ConformConfig) -> AsyncIterator[SuiteRun]:
    """Listen and register as the NF's peers for as long as the context lasts."""
    url, callback = url.rstrip("/"), config.callback
    config = config.model_copy(update={"nrf": url if role == "nrf" else config.nrf.rstrip("/")})
    if callback.advertise is None and ip_address(callback.host).is_unspecified:
        raise SetupError(f"the NF cannot call back {callback.host}: set `callback.advertise`")
    if not url.startswith(("http://", "https://")):
        raise SetupError(f"{url} is not an API root, such as http://127.0.0.1:29510")
    if url.startswith("https:") != bool(config.tls):
        raise SetupError("an https URL and `tls` in --config go together")
    host, scheme = callback.advertise or callback.host, url.partition(":")[0]
    nf_types = {
        "nrf": ["NWDAF"] * CUSTOM_PEER + [CUSTOM_TYPE],
        "server": ["NWDAF"] * (config.fl_clients + 2),
        "client": ["NWDAF"],
    }[role]
    with TemporaryDirectory() as scratch, reserve_port(callback.host, callback.port) as holder:
        peers = identities(config.tls, nf_types, host, Path(scratch))
        wire = Wire(config, peers, tests_nrf=role == "nrf")
        port = holder.getsockname()[1]
        own_root = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
        run = SuiteRun(role, url, config, wire, [peer.id for peer in peers], own_root)
        async with listening(wire, callback.host, port, peers[0].security):
            try:
                await _prepare(run)
                yield run
            finally:
                for session in reversed(run.open_sessions):
                    await session.close()
                await wire.close()


async def _prepare(run: SuiteRun) -> None:
    session = Session(run, "preparation")
    if run.config.spec_dir:
        run.official_files = OfficialFiles(run.config.spec_dir)
        # Fail early if the folder is wrong.
        run.official_files.schema("nnrf-nfm", "NFProfile")
    # Any answer will do, even an error: it shows that HTTP/2 and TLS work.
    contact = await session.send("GET", run.url + "/")
    if not contact.status:
        raise SetupError(f"{contact.error}; is the NF running, and does it speak HTTP/2?")
    run.wire.log.clear()
    advertised: list[str] = []
    # A failure here is stored, and reported by the checks that use these fixtures.
    with suppress(Violation, NotReached):
        await session.shared(register_requester, keep_open=True)
        if run.role != "nrf":
            _, profile = await session.shared(profile_under_test)
            run.vendors = [profile.vendorId] if profile.vendorId else []
            entries = [
                entry for info in profile.nwdaf_infos for entry in info.mlAnalyticsList or ()
            ]
            advertised = [event for entry in entries for event in entry.mlAnalyticsIds or ()]
    if run.role != "nrf":
        run.topic = topic_of(run.config, run.role, next(iter(advertised), None))
    run.wire.analytics_id = run.topic.analytics_id
