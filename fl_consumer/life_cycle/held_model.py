"""One model, or one fallback, that a consumer holds, and what monitoring has found of it."""

from dataclasses import dataclass, field

from fl_consumer.life_cycle.messages import Alarm, Conditions, Findings, Source
from fl_consumer.life_cycle.monitors import Moments, Proxy, Reference, code_features
from nwdaf_ml.two_sided import Scheme, TwoSided, Values


@dataclass(frozen=True)
class Batch:
    inputs: Values
    features: Values


@dataclass(eq=False)
class HeldModel:
    """A learned model or a fallback, with its latest monitoring results."""

    id: str
    source: Source
    scheme: Scheme
    digest: str = ""
    conditions: Conditions = field(default_factory=dict)
    unique_id: int | None = None
    """The MTLF's `modelUniqueId`."""
    validation: float | None = None
    reference: Reference | None = None
    proxy: Proxy = field(default_factory=Proxy)
    scores: Values | None = None
    """For each sample of the last batch that was measured."""
    findings: Findings | None = None

    @property
    def is_learned(self) -> bool:
        return self.source != "FALLBACK"

    def observe(self, sides: TwoSided, batch: Batch) -> "Observation":
        """Compute the monitors that the UE and the network can each run without the other."""
        findings = Findings()
        reports = self.scheme.encode(batch.inputs)
        outputs = self.scheme.decode(reports)
        code = code_features(sides, reports, outputs)
        if (estimates := self.proxy.estimate(batch.features)) is not None:
            findings.proxyScore = float(estimates.mean())
        if self.reference:
            findings.inputDrift = self.reference.features.drift(batch.features)
            findings.codeDrift = self.reference.code.drift(code)
        return Observation(self, batch, outputs, code, findings)


@dataclass
class Observation:
    """One model's pass over one batch. The model itself changes only in `commit`."""

    model: HeldModel
    batch: Batch
    outputs: Values
    code: Values
    findings: Findings
    scores: Values | None = None

    def raise_alarms(self, drift_limit: float, proxy_drop: float) -> None:
        findings, reference = self.findings, self.model.reference
        if reference is None:
            return
        estimate = reference.score if findings.proxyScore is None else findings.proxyScore
        raised: dict[Alarm, bool] = {
            "INPUT_DRIFT": (findings.inputDrift or 0) > drift_limit,
            "CODE_DRIFT": (findings.codeDrift or 0) > drift_limit,
            "PROXY": estimate < reference.score - proxy_drop,
        }
        findings.alarms = [alarm for alarm, is_raised in raised.items() if is_raised]

    def measure(self, sides: TwoSided) -> None:
        """Compute the true scores, for which one side needs both the input and the output."""
        self.scores = sides.scores(self.batch.inputs, self.outputs)
        self.findings.score = float(self.scores.mean())

    def commit(self) -> None:
        model = self.model
        model.findings = self.findings
        if self.scores is None:
            return
        model.scores = self.scores
        if model.is_learned:
            model.proxy.learn(self.batch.features, self.scores)
            model.reference = model.reference or Reference(
                score=self.scores.mean(),
                features=Moments.of(self.batch.features),
                code=Moments.of(self.code),
            )
