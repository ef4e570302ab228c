import pytest

from csi_feedback.settings import CsiSettings
from nwdaf_ml.errors import suggestion


@pytest.mark.parametrize(
    ("word", "choices", "expected"),
    [
        ("sead", ["name", "seed"], "; did you mean seed?"),
        ("FEDADAM", ["FedAvg", "FedAdam"], "; did you mean FedAdam?"),
        ("num_rounds", ["server", "consumer"], "; choose from server, consumer"),
        ("anything", [], ""),
    ],
)
def test_a_close_choice_is_suggested_and_otherwise_all_are_listed(word, choices, expected):
    assert suggestion(word, choices) == expected


def test_a_task_key_that_resembles_none_gets_the_list_with_the_one_that_was_meant():
    text = suggestion("lr", CsiSettings.model_fields)
    assert text.startswith("; choose from ")
    assert "learning_rate" in text


def test_a_long_list_is_cut_short():
    assert suggestion("x", map(str, range(1000))).endswith("38, 39, and 960 more")
