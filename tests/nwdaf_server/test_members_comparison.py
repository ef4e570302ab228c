"""The state is compared after every event, so that must not read all members."""

from dataclasses import replace
from unittest.mock import patch

from nwdaf_server.core.membership.members import ClientProfile, Member, Members


def test_a_change_is_found_without_reading_the_other_members():
    plain = {key: Member(ClientProfile(key, key, "http://x", ""), "url") for key in "abc"}
    before = Members(plain).saved()
    after = before.updated({"b": replace(plain["b"], last_round=1)})
    with patch.object(Members, "__iter__", side_effect=AssertionError):
        assert before != after
        assert after != before
    assert after.saved() != before
    assert after.updated({"b": plain["b"]}) == before == plain
