"""What the terminal makes of a run's events."""

from nwdaf_testbed.terminal.screen import Terminal


def test_a_miss_inside_an_area_gets_a_line_of_its_own(capsys):
    terminal = Terminal()
    decision = {"mode": "federate", "analytics_id": "LINE", "reason": "why"}
    terminal.show({"event": "decision", "nf": "server", "process": "p"} | decision)
    missed = {"event": "client_missed", "round": 2, "client": "w", "reason": "deadline"}
    terminal.show(missed | {"nf": "server", "process": "p"})  # The round's line names this one.
    terminal.show(missed | {"nf": "region", "process": "area-1"})
    assert capsys.readouterr().out.splitlines()[1:] == ["region: w missed round 2 (deadline)"]
