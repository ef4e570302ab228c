"""When enough clients have scored a model for the score to count."""

from collections.abc import Sequence

from nwdaf_server.core.round import Score


def is_quorum(count: int, asked: int, min_clients: int) -> bool:
    return count >= min_clients and 2 * count > asked


def accepted_score(
    scores: Sequence[Score], answered: int, missed: int, min_clients: int
) -> Score | None:
    """The first of the scores that a quorum gave, or None if the clients must be asked again.

    A score is optional in a client's notification (`mlModelAcc`, TS 29.520). If so many answer
    without one that asking again cannot help, the result is the empty score.
    """
    asked = answered + missed
    for score in scores:
        if is_quorum(len(score.clients), asked, min_clients):
            return score
    within_reach = missed + max((len(score.clients) for score in scores), default=0)
    if is_quorum(answered, asked, min_clients) and not is_quorum(within_reach, asked, min_clients):
        return Score()
    return None
