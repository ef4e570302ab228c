"""Clients and aggregators that disappear in the middle of a training."""

from benchmarks.harness.runs import LINE_TASK, read_lines, run_scenario


def events_of(tmp_path, **scenario):
    run = run_scenario({"task": LINE_TASK, "processes": 1} | scenario, tmp_path)
    return read_lines(run.folder / "events.jsonl")


def test_the_clients_of_a_crashed_aggregator_take_part_and_count_once(tmp_path):
    events = events_of(
        tmp_path,
        nrf={"heartbeat_s": 60},
        server={"wait_for_clients_s": 1},
        consumer={"max_rounds": 4},
        clients=[
            {"name": "city", "tacs": ["000001"]},
            {"name": "v", "count": 2, "tacs": ["000002"]},
            {"name": "region", "tacs": ["000002"], "aggregates": {}},
        ],
        events=[
            {"at_round": 2, "nf": "region", "action": "crash"},
            {"at_round": 3, "nf": "region", "action": "restart"},
        ],
    )
    rounds = [sorted(each["clients"]) for each in events if each["event"] == "round_finished"]
    through_region, direct = ["city", "region"], ["city", "v-1", "v-2"]
    assert rounds == [through_region, direct, direct, direct]


def test_a_client_that_leaves_is_left_out_once(tmp_path):
    events = events_of(
        tmp_path,
        consumer={"max_rounds": 4},
        clients=[{"name": "s", "count": 3}],
        events=[{"at_round": 2, "nf": "s-1", "action": "leave"}],
    )
    assert [each["client"] for each in events if each["event"] == "client_left_out"] == ["s-1"]
