"""The last steps that led to the global model, by which a client gets to it from an older one."""

from dataclasses import dataclass

from nwdaf_sbi.models.model_files import StoredFile

_MOST_STEPS = 32


@dataclass(frozen=True)
class Step:
    """A change in a file, a pruning, or the first model as a seed and a file without weights."""

    base: int | None = None
    """The ID of the model that it starts from."""
    file: StoredFile | None = None
    seed: int | None = None
    prune: float | None = None


@dataclass(frozen=True)
class Trail:
    steps: tuple[Step, ...] = ()
    residual: StoredFile | None = None
    """What the changes have left out so far."""

    def files(self) -> list[StoredFile | None]:
        return [self.residual, *(step.file for step in self.steps)]

    def extended(self, step: Step, model: StoredFile, residual: StoredFile | None) -> "Trail":
        """Keeps the steps that together are still smaller than the whole model."""
        steps = (*self.steps, step)[-_MOST_STEPS:]
        while sum(each.file.size for each in steps if each.file) > model.size:
            steps = steps[1:]
        return Trail(steps, residual)

    def since(self, held: int | None, model: StoredFile) -> tuple[Step, ...]:
        """For a client that holds model `held`. Without any, it downloads the whole model."""
        if held == model.model_id:
            return ()
        starts = [index for index, step in enumerate(self.steps) if step.base in (held, None)]
        return self.steps[starts[-1] :] if starts else ()
