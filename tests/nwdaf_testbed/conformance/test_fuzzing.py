"""A short, seeded run of Schemathesis against every NF."""

from benchmarks.schemathesis_run import run
from tests.support.data import data_path


async def test_no_nf_answers_off_the_schema_or_with_an_unprescribed_5xx():
    findings = await run(data_path("3gpp"), slices=1, examples=3, seed=1)
    assert not findings.faults, "\n".join(findings.faults)
    for name in ("nrf", "server", "client", "consumer", "udm"):
        of_nf = [seen for label, seen in findings.statuses.items() if label.startswith(name)]
        assert {201, 400} <= {status for seen in of_nf for status in seen}
