"""Who takes part in an FL process, and why the others do not (TS 23.288 clause 6.2C.2.3)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_sbi.types.vendor import ExchangeKind

UNREACHABLE = "unreachable"
FORGOTTEN = "it no longer knows the subscription"


@dataclass(frozen=True)
class ClientProfile:
    """The part of a client's NF profile that matters to one FL process."""

    id: str
    name: str
    api_root: str
    capabilities: str
    """A digest of its FL attributes."""
    load: int | None = None
    exclusion_reason: str | None = None
    """Why its profile rules it out."""


@dataclass(frozen=True)
class Member:
    """A client that an FL process knows: whether it takes part, and how it has done so far."""

    profile: ClientProfile
    subscription: str | None = None
    """The URL of its training subscription, while it takes part."""
    left_out: str | None = None
    rests_until: int = 0
    """The first round for which it may be prepared again."""
    knows_extensions: bool = False
    """Whether it understands our vendor extension."""
    features: tuple[str, ...] = ()
    """The features that it accepted in preparation."""
    holds: int | None = None
    """Under compression, the ID of the last model that it worked on."""
    samples: int | None = None
    data_version: str = ""
    """What it stated in preparation, if anything."""
    misses: int = 0
    """Exchanges missed since its last update."""
    last_counted: int = 0
    """The `sequence` of the request for its last update that entered the model."""
    last_round: int | None = None
    last_loss: float | None = None
    last_seconds: float | None = None
    kept_state: StoredFile | None = None
    """In local training, what a client would keep between rounds."""

    @property
    def name(self) -> str:
        return self.profile.name


@dataclass(frozen=True)
class CountedUpdate:
    """What the server notes about a client whose update enters the model."""

    sequence: int
    round: int
    samples: int | None = None
    loss: float | None = None


Members = Mapping[str, Member]
"""By NF instance ID."""


def active(members: Members) -> dict[str, Member]:
    """Those that take part, in the order of their names."""
    taking_part = ((key, member) for key, member in members.items() if member.subscription)
    return dict(sorted(taking_part, key=lambda item: item[1].name))


def with_profiles(members: Members, profiles: Mapping[str, ClientProfile]) -> dict[str, Member]:
    """Update the members to the NRF's profiles. A client without a profile is removed."""
    result = {}
    for key, profile in profiles.items():
        member = members.get(key) or Member(profile)
        before = member.profile
        if (before.api_root, before.capabilities) != (profile.api_root, profile.capabilities):
            # Preparing is safe to repeat, and the client keeps its state through it.
            member = replace(member, subscription=None, rests_until=0, misses=0)
        member = replace(member, profile=profile)
        if profile.exclusion_reason:
            member = leave_out(member, profile.exclusion_reason)
        result[key] = member
    return result


def to_prepare(members: Members, round: int) -> dict[str, Member]:
    return {
        key: member
        for key, member in members.items()
        if not (member.subscription or member.profile.exclusion_reason)
        and member.rests_until <= round
    }


def leave_out(member: Member, reason: str, rests_until: int = 0) -> Member:
    return replace(member, subscription=None, left_out=reason, rests_until=rests_until, misses=0)


def after_result(member: Member, kind: ExchangeKind, seconds: float) -> Member:
    return replace(member, misses=0, last_seconds=seconds) if kind == "train" else member


def after_miss(member: Member, reason: str, max_misses: int, rests_until: int) -> Member:
    if reason in (UNREACHABLE, FORGOTTEN):
        # Asking again costs nothing, and it may be back at any time.
        return leave_out(member, reason)
    if member.misses + 1 >= max_misses:
        return leave_out(member, f"missed {max_misses} times in a row", rests_until)
    return replace(member, misses=member.misses + 1)


def with_counted_updates(
    members: Members, updates: Mapping[str, CountedUpdate]
) -> dict[str, Member]:
    return dict(members) | {
        key: replace(
            members[key],
            last_counted=update.sequence,
            last_round=update.round,
            samples=update.samples,
            last_loss=update.loss,
        )
        for key, update in updates.items()
        if key in members
    }
