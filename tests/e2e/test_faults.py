"""Faults that meet each other, or come at an awkward time."""

from benchmarks.harness.runs import LINE_TASK, run_scenario

SITES = {"task": LINE_TASK, "clients": [{"name": "site", "count": 2}]}


def at(round, nf, action, **details):
    return {"at_round": round, "nf": nf, "action": action} | details


def test_a_silent_udm_means_no_and_a_withdrawal_meanwhile_counts(tmp_path):
    events = [
        at(3, "udm", "crash"),
        at(3, "town", "withdraw_consent", users=5),
        at(3, "udm", "join"),
        at(5, "nrf", "crash"),
        at(6, "udm", "crash"),
    ]
    scenario = SITES | {"consumer": {"max_rounds": 6}, "events": events}
    scenario["clients"] = [*SITES["clients"], {"name": "town", "users": 10}]
    run = run_scenario(scenario, tmp_path)
    samples = {
        each["round"]: each["samples"]
        for each in run.events("client_answered", kind="train", client="town")
    }
    assert samples == {1: 200, 2: 200, 3: 100, 4: 100, 5: 100}


def test_a_leaver_that_is_back_at_once_trains_within_two_rounds(tmp_path):
    events = [at(2, "site-1", "leave"), at(2, "site-1", "join")]
    run = run_scenario(SITES | {"consumer": {"max_rounds": 3}, "events": events}, tmp_path)
    assert run.clients_by_round == [["site-1", "site-2"]] * 3


def test_stop_takes_the_last_scored_model_and_spares_a_finished_consumer(tmp_path):
    scenario = SITES | {
        "consumer": {"report_every": 50},
        "other_consumers": [{"name": "brief", "max_rounds": 1}],
        "events": [at(6, "brief", "stop"), at(7, "brief", "stop"), at(8, "consumer", "stop")],
    }
    summary = run_scenario(scenario, tmp_path).summary
    assert (summary["outcome"], len(summary["rounds"])) == ("stopped", 6)
    assert summary["test"] > summary["baseline"]


def test_an_nf_that_fails_late_costs_no_model(tmp_path):
    scenario = SITES | {"events": [at(5, "broken", "join")]}
    scenario["clients"] = [*SITES["clients"], {"name": "broken", "data": {"samples": -1}}]
    run = run_scenario(scenario, tmp_path, status=1)
    assert run.stderr.startswith("Error: broken: ")
    assert (run.summary["outcome"], len(run.summary["rounds"])) == ("failed", 3)
    assert run.summary["test"] > run.summary["baseline"]
    assert (run.folder / "model.safetensors").exists()


def test_a_download_that_missed_the_deadline_is_not_free_the_next_time(tmp_path):
    scenario = {
        "task": {"name": "synthetic"},
        "server": {"implied_deadline_s": 0.01, "wait_for_clients_s": 0},
        "clients": [{"name": "site", "count": 2, "link": {"down_mbps": 10}}],
    }
    run = run_scenario(scenario, tmp_path, status=1)
    assert not run.events("client_answered")
    assert {each["reason"] for each in run.events("client_missed")} == {"deadline"}


def test_an_aggregator_applies_the_filter_and_outlasts_a_stalled_client(tmp_path):
    rules = {"min_clients": 1, "max_extensions": 0}
    scenario = {
        "task": LINE_TASK,
        "server": rules | {"round_deadline_s": 25},
        "consumer": {"max_rounds": 1, "tacs": ["000002"]},
        "clients": [
            {"name": "village", "count": 2, "tacs": ["000002"]},
            {"name": "farm", "tacs": ["000003"]},
            {"name": "region", "tacs": ["000002", "000003"], "aggregates": rules},
        ],
        "events": [at(1, "village-1", "stall")],
    }
    run = run_scenario(scenario, tmp_path)
    assert run.clients_by_round == [["region"]]
    below = run.events("client_answered", nf="region", kind="train")
    assert [each["client"] for each in below] == ["village-2"]
