"""The state machine of an FL process, among clients and consumers that come, fail and go."""

from dataclasses import dataclass, field, replace
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from nwdaf_ml.task import Metric
from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_server.core import events, process
from nwdaf_server.core.membership import events as membership
from nwdaf_server.core.membership.members import (
    FORGOTTEN,
    UNREACHABLE,
    ClientProfile,
    CountedUpdate,
    Member,
    Members,
)
from nwdaf_server.core.retrying import eligible_clients
from nwdaf_server.core.round import RoundStats, Score
from nwdaf_server.core.state import Aggregation, ModelRequest, ProcessState
from nwdaf_server.selection import sampled
from nwdaf_server.settings import MtlfOptions
from nwdaf_server.training.store import StoredState

STEADY, OTHERS = ["s1", "s2"], ["a", "b", "c", "d"]
BRIEF_FAULT_S = 8


@dataclass
class Client:
    health: str = "healthy"
    """Or failing, declining, unscoring, or frozen: it acts on requests, and answers none."""
    failing_until: float = 0
    listed: bool = True
    subscribed: bool = False
    unsubscription_waits: bool = False
    """Its DELETE is delayed or fails, until it gets through or an acceptance withdraws it."""


@dataclass
class World:
    """Does what the runner and the peers would, one step at a time."""

    options: MtlfOptions
    clients: dict = field(default_factory=lambda: {name: Client() for name in STEADY})
    wanted: dict = field(default_factory=dict)
    state: ProcessState = field(default_factory=ProcessState)
    now: float = 0
    degraded_at: float = 0
    answers: dict = field(default_factory=dict)
    waiting_since: float | None = None
    asked_to_score: dict = field(default_factory=dict)
    brief_fault_used: bool = False

    def apply(self, event):
        context = events.Context(
            self.options, Metric("m"), False, self.wanted, 0, lambda _: True, 2, self.now
        )
        self.state, effects = process.advance(self.state, event, context)
        for effect in effects:
            match effect:
                case membership.Subscribe(member=Member(profile=profile)):
                    self.answers[profile.id] = self.prepare(profile)
                case membership.Unsubscribe():
                    self.clients[effect.profile.id].unsubscription_waits = True
                case events.NotifyConsumer():
                    self.check_notification(effect)
                case events.LogEvent(event="client_left_out") if not self.brief_fault_used:
                    assert effect.fields["client"] not in STEADY, "it was left out for another"

    def check_notification(self, effect):
        assert effect.outcome != "failed", f"with two healthy clients: {effect.reason}"
        if effect.model and effect.model.score.is_empty:
            assert effect.outcome is None or "unscored" in effect.reason
        elif effect.model:
            givers = len(effect.model.score.clients)
            assert givers >= 2
            assert givers > self.asked_to_score[effect.model.file] / 2

    def prepare(self, profile):
        client = self.clients[profile.id]
        if client.health == "declining":
            return membership.NotAccepted(profile, "declined", declined=True)
        client.subscribed = True
        if client.health == "frozen":
            return membership.NotAccepted(profile, "no answer")
        client.unsubscription_waits = False
        return membership.Accepted(profile, f"http://{profile.id}/1")

    def deliver_unsubscription(self, name):
        client = self.clients[name]
        if client.unsubscription_waits:
            client.subscribed = client.unsubscription_waits = False

    def report_answers(self):
        answers, self.answers = self.answers, {}
        self.apply(membership.ClientsPrepared(tuple(answers.values())))

    def happen(self, what, name):
        match what:
            case "healthy" | "failing" | "declining" | "unscoring" | "frozen":
                self.clients.setdefault(name, Client()).health = what
                self.clients[name].listed = True
            case "leave" if name in self.clients:
                self.clients[name] = Client("declining", listed=False)
                if self.state.phase == "select":
                    self.apply(membership.ClientsLeft({name: "it asked to leave"}))
            case "forget" if name in self.clients:
                self.clients[name].subscribed = False
            case "unsubscribed" if name in self.clients:
                self.deliver_unsubscription(name)
            case "brief fault" if not self.brief_fault_used:
                self.brief_fault_used = True
                self.clients["s1"].failing_until = self.now + BRIEF_FAULT_S
            case "subscribe":
                self.wanted[name] = ModelRequest(self.state.round + 2)
            case "cancel":
                self.wanted.clear()
            case "degrade":
                self.degraded_at += 1
            case "restart":
                stored = StoredState(state=self.state).model_dump_json(exclude_none=True)
                self.state = StoredState.model_validate_json(stored).state
                self.answers, self.waiting_since = {}, None
                self.apply(events.Started("same"))

    def step(self):
        self.now += 0.1
        self.apply(events.SubscribersChanged(self.degraded_at))
        if self.state.retry:
            self.now = max(self.now, self.state.retry.not_before)
        if self.state.phase == "idle":
            self.waiting_since = None
            self.report_answers()
        elif self.state.phase in ("verify", "select"):
            self.refresh()
        else:
            self.apply(self.exchange())

    def refresh(self):
        """In two steps, so that anything can happen while preparations are under way."""
        state = self.state
        is_first = self.waiting_since is None
        if not is_first:
            self.report_answers()
            members = eligible_clients(self.state.members, state.retry)
            if len(members) >= 2:
                self.waiting_since = None
                chosen = sampled(members, self.options.clients_per_round, Random(state.sequence))
                is_select = state.phase == "select"
                self.apply(events.Selected(chosen, 0) if is_select else events.Verified())
                return
            assert self.now < self.waiting_since + self.options.wait_for_clients_s, "too few"
        self.waiting_since = self.waiting_since or self.now
        listed = [name for name, client in self.clients.items() if client.listed]
        profiles = {name: ClientProfile(name, name, f"http://{name}", "") for name in listed}
        self.apply(membership.ClientsListed(profiles))
        lacks_clients = bool(state.retry and state.retry.lacks_clients)
        self.apply(membership.ClientsWanted(lacks_clients or not is_first))

    def miss_of(self, name):
        client = self.clients[name]
        if not client.listed:
            return UNREACHABLE
        if not client.subscribed:
            return FORGOTTEN
        fails = client.health in ("failing", "frozen") or self.now < client.failing_until
        return "deadline" if fails else None

    def exchange(self):
        state = self.state
        file = StoredFile(name=f"p/{state.sequence}", size=1, blake3=f"{state.sequence:013x}")
        if state.phase == "initialise":
            return events.Initialised(file, RoundStats())
        asked = [name for name in state.chosen if state.members[name].subscription]
        missed = {name: reason for name in asked if (reason := self.miss_of(name))}
        answered = tuple(name for name in asked if name not in missed)
        self.apply(membership.ClientsAsked(state.phase, dict.fromkeys(answered, 1), missed))
        scorers = tuple(name for name in answered if self.clients[name].health != "unscoring")
        scores = (Score({"m": 0.5}, clients=scorers),) if scorers else ()
        if state.unscored and (state.phase == "evaluate" or len(answered) >= 2):
            self.asked_to_score[state.model] = len(asked)
        if state.phase == "evaluate":
            return events.Evaluated(scores, answered, RoundStats(missed=missed))
        if len(answered) < 2:
            return events.TooFewResults(RoundStats(missed=missed))
        updates = dict.fromkeys(answered, CountedUpdate(state.sequence, state.round + 1))
        stats = RoundStats(clients=answered, missed=missed)
        return events.Aggregated(Aggregation(file, updates), stats, scores)

    def settle(self):
        for _ in range(2000):
            self.step()
            if self.state.phase == "idle" and not self.state.members:
                for name in self.clients:
                    self.deliver_unsubscription(name)
                return
        raise AssertionError("the training does not end")


HAPPENINGS = [
    *("healthy", "failing", "declining", "unscoring", "frozen", "leave", "forget", "brief fault"),
    *("subscribe", "subscribe", "cancel", "degrade", "restart", "unsubscribed"),
]
happening = st.tuples(st.sampled_from(HAPPENINGS), st.sampled_from(OTHERS), st.integers(0, 4))


@settings(max_examples=300)
@given(st.lists(happening, max_size=25), st.sampled_from([None, 2, 3]), st.integers(1, 3))
def test_training_succeeds_with_enough_healthy_clients_and_leaves_no_subscription(
    happenings, clients_per_round, max_misses
):
    world = World(MtlfOptions(clients_per_round=clients_per_round, max_misses=max_misses))
    world.apply(events.Started("same"))
    world.happen("subscribe", "first")
    for what, name, steps in happenings:
        world.happen(what, name)
        for _ in range(steps):
            world.step()
    world.settle()
    assert world.state.deliveries.keys() == world.wanted.keys()
    # One that never answers cannot be told, and ends its subscription by itself.
    was_frozen = {name for what, name, _ in happenings if what == "frozen"}
    assert {name for name, client in world.clients.items() if client.subscribed} <= was_frozen


@given(st.integers(0, 40), st.integers(1, 3))
def test_a_brief_fault_is_survived_where_samples_mostly_hit_failing_clients(sequence, max_misses):
    world = World(MtlfOptions(clients_per_round=2, max_misses=max_misses))
    world.state = ProcessState(sequence=sequence)  # It seeds the samples.
    for name in OTHERS:
        world.happen("failing", name)
    world.happen("brief fault", None)
    world.happen("subscribe", "first")
    world.settle()
    assert world.state.ending == "max_rounds"


def test_a_client_that_thaws_before_the_end_is_unsubscribed():
    world = World(MtlfOptions())
    world.happen("frozen", "a")
    world.happen("subscribe", "first")
    while world.state.phase != "train":
        world.step()
    assert world.clients["a"].subscribed
    world.happen("healthy", "a")
    world.settle()
    assert not world.clients["a"].subscribed


def member(name, url="url", **fields):
    return Member(ClientProfile(name, name, "http://x", ""), url, **fields)


names = st.sampled_from("abcde")


@given(st.lists(st.dictionaries(names, st.none() | st.tuples(st.booleans(), st.integers(0, 1)))))
def test_members_keep_their_indexes_and_know_what_has_changed(batches):
    members, plain = Members(), {}
    for batch in batches:
        changes = {
            key: each and member(key, "url" if each[0] else None, misses=each[1])
            for key, each in batch.items()
        }
        before, plain_before = members.saved(), plain
        members = before.updated(changes)
        plain = {key: each for key, each in (plain | changes).items() if each}
        assert (dict(members), dict(before)) == (plain, plain_before)
        assert list(members.taking_part) == sorted(k for k in plain if plain[k].subscription)
        assert set(members.waiting) == plain.keys() - members.taking_part
        assert set(members.unsaved) == {k for k in "abcde" if plain.get(k) != plain_before.get(k)}


def test_a_round_touches_only_the_members_that_train(monkeypatch):
    world = World(MtlfOptions(clients_per_round=3), {f"c{n}": Client() for n in range(50)})
    world.wanted["first"] = ModelRequest(10)
    while world.state.round < 2:
        world.step()
    world.state = before = replace(world.state, members=world.state.members.saved())
    monkeypatch.setattr(Members, "__iter__", None)
    world.apply(events.Selected(("c1", "c2", "c3"), 0))
    world.apply(world.exchange())
    world.state.files()
    assert world.state.round == 3
    assert set(world.state.members.unsaved) == {"c1", "c2", "c3"}
    assert world.state.data_versions is before.data_versions


@given(st.integers(1, 2000), st.integers(1, 120), st.integers(0, 2**64))
def test_a_seed_chooses_the_clients_that_a_sample_of_their_names_would(count, cap, seed):
    clients = sorted(f"client-{number}" for number in range(count))
    expected = sorted(Random(seed).sample(clients, cap)) if cap < count else clients
    assert list(sampled(clients, cap, Random(seed))) == expected
