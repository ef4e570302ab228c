"""What `summary.json` makes of a run's events."""

from nwdaf_testbed.launcher.summary import summarise


def test_privacy_is_the_servers_total_over_all_its_trainings():
    def round_finished(server, process, epsilon):
        fields = {"nf": server, "process": process, "round": 1, "privacy": {"epsilon": epsilon}}
        return {"event": "round_finished"} | fields

    consumers = ["one", "two", "three"]
    summary = summarise(
        [
            {"event": "run_started", "consumers": consumers, "metric": None, "seed": 1, "time": 0},
            round_finished("server", "one", 4.73),
            round_finished("server", "two", 9.89),
            round_finished("other", "three", 12),
            *({"event": "progress", "nf": name, "process": name} for name in consumers),
            {"event": "run_finished", "outcome": "stopped", "reason": "", "time": 1},
        ]
    )
    results = [summary, *summary["other_consumers"].values()]
    assert [each["privacy"]["epsilon"] for each in results] == [9.89, 9.89, 12]
    assert summary["rounds"][-1]["privacy"]["epsilon"] == 4.73
