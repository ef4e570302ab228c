"""Each consumer's request is served as it was made."""

from nwdaf_testbed.scenario.loading import load_scenario


def test_the_servers_default_limit_covers_the_longest_request_of_a_scenario(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(
        "task: {name: synthetic}\nclients: [{name: site, count: 2}]\n"
        "consumer: {max_rounds: 150}\nother_consumers: [{name: second, max_rounds: 200}]\n"
    )
    assert load_scenario(path, []).server.max_rounds == 200
    assert load_scenario(path, ["server.max_rounds=20"]).server.max_rounds == 20
