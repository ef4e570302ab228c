"""The models that a consumer holds, and which of them is active. This survives a restart."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from fl_consumer.life_cycle.choice import choose, fallbacks_within, suits
from fl_consumer.life_cycle.held_model import HeldModel
from fl_consumer.life_cycle.messages import Budget, ModelInfo
from fl_consumer.life_cycle.monitors import Reference
from fl_consumer.settings import LifeCycleOptions
from nwdaf_ml.errors import InputError
from nwdaf_ml.two_sided import TwoSided
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Documents

Action = Literal["activation", "switch", "fallback", "return"]


class _Decisions(BaseModel):
    active: str | None = None
    held: bool = False
    deactivated: set[str] = Field(default_factory=set)
    references: dict[str, Reference] = Field(default_factory=dict)
    """By the model's digest."""


class Catalog:
    """Holds the learned models and the fallbacks, and switches between them."""

    def __init__(self, nf: NetworkFunction, options: LifeCycleOptions, bits: int) -> None:
        self._nf = nf
        self._options = options
        self._bits = options.max_bits or bits
        self._documents = Documents(nf.store, "life-cycle", _Decisions)
        self._decisions = self._documents.get("") or _Decisions()
        self._sides: TwoSided | None = None
        self._fallbacks: dict[str, HeldModel] = {}
        self.learned: dict[str, HeldModel] = {}
        """In the order of their arrival."""

    @property
    def sides(self) -> TwoSided:
        assert self._sides, "there is no model yet"
        return self._sides

    @property
    def models(self) -> dict[str, HeldModel]:
        return self.learned | self._fallbacks

    @property
    def fallbacks(self) -> list[HeldModel]:
        """The fallbacks whose reports fit the cell's payload size."""
        return fallbacks_within(self._fallbacks.values(), self._bits)

    @property
    def fallback(self) -> HeldModel:
        """The fallback that scored best, or the largest while none has been measured."""
        return choose(self.fallbacks, current=None, margin=0)

    @property
    def active(self) -> HeldModel:
        return self.models.get(self._decisions.active or "") or self.fallback

    @property
    def held(self) -> bool:
        """Whether the operator has pinned the active model."""
        return self._decisions.held

    def add(self, model: HeldModel, sides: TwoSided) -> None:
        if self._sides is None:
            self._sides = sides
            self._fallbacks = {
                name: HeldModel(name, "FALLBACK", each) for name, each in sides.fallbacks.items()
            }
        for name, own in self._sides.configuration.items():
            if (other := sides.configuration[name]) != own:
                raise InputError(f"model {model.id} has the {name} {other}, and the others {own}")
        if model.id in self.models:
            raise InputError(f"two models have the ID {model.id}")
        model.reference = model.reference or self._decisions.references.get(model.digest)
        self.learned[model.id] = model
        self._nf.emit("model_held", **self.info(model).wire())

    def remove(self, model: HeldModel) -> None:
        del self.learned[model.id]
        self._decisions.deactivated.discard(model.id)

    def get(self, model_id: str) -> HeldModel:
        if model := self.models.get(model_id):
            return model
        raise Problem(404, None, f"no model has that ID; there are {', '.join(self.models)}")

    def usable(self, model_id: str | None) -> HeldModel:
        """The model for new reports: the one named, or else the active one."""
        model = self.active if model_id is None else self.get(model_id)
        if model.id in self._decisions.deactivated:
            raise Problem(409, None, f"model {model.id} is deactivated")
        return model

    def options_for(self, budget: Budget) -> list[HeldModel]:
        """The models within the budget: the fallbacks first, and the newest model last."""
        bits = budget.maxBits or self._bits
        deactivated = self._decisions.deactivated
        budget = budget.model_copy(update={"maxBits": bits})
        return [
            *fallbacks_within(self._fallbacks.values(), bits),
            *(m for m in self.learned.values() if m.id not in deactivated and suits(m, budget)),
        ]

    def activate(self, model: HeldModel) -> None:
        self._decisions.deactivated.discard(model.id)
        self._decisions.held = True
        self._use(model, "the operator activated it")

    def deactivate(self, model: HeldModel) -> None:
        if not model.is_learned:
            raise Problem(409, None, f"{model.id} is a fallback, which must stay available")
        self._decisions.deactivated.add(model.id)
        self._decisions.held &= model is not self.active
        self.review(f"the operator deactivated {model.id}")

    def release(self) -> None:
        self._decisions.held = False
        self.review("the operator released the choice")

    def review(self, reason: str | None = None) -> None:
        """Choose a model by the last scores. Only a better fallback replaces a pinned one."""
        active, margin = self.active, self._options.margin
        if self.held and self._decisions.active in self.models:
            options = [self.fallback, active] if active.is_learned else [active]
            if choose(options, active, margin) is active:
                return self._save()
        self._decisions.held = False
        chosen = choose(self.options_for(Budget()), active, margin)
        return self._use(chosen, reason or _comparison(chosen, active))

    def info(self, model: HeldModel) -> ModelInfo:
        cost = model.scheme.cost
        deactivated = model.id in self._decisions.deactivated
        return ModelInfo(
            modelId=model.id,
            source=model.source,
            state="ACTIVE"
            if model is self.active
            else "DEACTIVATED"
            if deactivated
            else "INACTIVE",
            payloadBits=model.scheme.bits,
            parameters=cost.parameters if cost else None,
            encoderFlops=cost.encoder_flops if cost else None,
            decoderFlops=cost.decoder_flops if cost else None,
            conditions=model.conditions,
            modelUniqueId=model.unique_id,
            validationScore=model.validation,
            findings=model.findings,
        )

    def _use(self, model: HeldModel, reason: str) -> None:
        before = self.active if self._decisions.active else None
        self._decisions.active = model.id
        self._save()
        if model is not before:
            self._nf.emit(
                "model_switched",
                action=_action(before, model),
                model=model.id,
                previous=before.id if before else None,
                reason=reason,
            )

    def _save(self) -> None:
        self._decisions.references = _references(self.learned.values())
        with self._nf.store.transaction() as transaction:
            self._documents.put(transaction, "", self._decisions)


def _references(models: Iterable[HeldModel]) -> dict[str, Reference]:
    return {model.digest: model.reference for model in models if model.reference}


def _action(before: HeldModel | None, after: HeldModel) -> Action:
    if before and before.is_learned == after.is_learned:
        return "switch"
    if not after.is_learned:
        return "fallback"
    return "return" if before else "activation"


def _comparison(chosen: HeldModel, other: HeldModel) -> str:
    if chosen.scores is None or other.scores is None:
        return "nothing has been measured yet"
    if chosen is other:
        return "no model does better"
    return f"it scores {chosen.scores.mean():.4f}, and {other.id} {other.scores.mean():.4f}"
