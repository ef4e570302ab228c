"""A study's data, as a small value that any process can turn into the same samples."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from csi_feedback.data.generation import Deployment, generate_cached
from csi_feedback.data.reading import read_csi
from csi_feedback.samples import CsiSamples
from csi_feedback.settings import CsiData, CsiSettings
from csi_feedback.studies.workers import Workers
from nwdaf_ml.data import Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.seeds import derive_seed

Split = Literal["train", "test"]

_BLOCK = 2048
_SMALLEST_BLOCK = 128
_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Source:
    data: CsiData
    deployment: Deployment
    subbands: int | None
    """What a file's raw channels are reduced to."""
    split: Split
    count: int
    """A file may have fewer. A smaller count gives the first samples of a larger one."""
    seed: int

    @classmethod
    def of(
        cls, data: CsiData, settings: CsiSettings, split: Split, count: int, seed: int
    ) -> "Source":
        return cls(data, data.deployment(settings), settings.subbands, split, count, seed)

    def first(self, count: int) -> "Source":
        return replace(self, count=max(1, min(count, self.count)))

    def load(self) -> Samples:
        rank = self.deployment.rank
        if self.data.file is not None:
            data = self.data
            whole = read_csi(
                self.data.file, layout=data.layout, key=data.key, subbands=self.subbands, rank=rank
            )
            return whole.select(self._rows(whole)[: self.count])
        blocks = (_block(*block) for block in self.blocks())
        layers = [replace(b, arrays={n: a[:, :rank] for n, a in b.arrays.items()}) for b in blocks]
        return joined(layers).select(slice(self.count))

    def blocks(self) -> list[tuple[Deployment, int, int]]:
        """Generated and cached one by one, so that all cores help and all sizes share them."""
        if self.data.file is not None:
            return []
        # The second layer costs little, and lets ranks 1 and 2 share their drops.
        deployment = replace(self.deployment, rank=max(self.deployment.rank, 2))
        names = (self.split, deployment.channel, str(deployment.indoor))
        seed = derive_seed(self.seed, "study", *names, deployment.elements_per_port)
        size = _SMALLEST_BLOCK if self.count <= _SMALLEST_BLOCK else _BLOCK
        return [(deployment, size, derive_seed(seed, at)) for at in range(0, self.count, _BLOCK)]

    def _rows(self, whole: Samples) -> np.ndarray:
        """A user's samples resemble each other, so they all go to one split."""
        owners = np.arange(len(whole)) if whole.users is None else whole.users
        random = np.random.default_rng(derive_seed(self.seed, "study split"))
        users = random.permutation(np.unique(owners))
        if len(users) < 2:
            noun = "sample" if whole.users is None else "user"
            raise InputError(f"{self.data.file}: one {noun} cannot be split to train and to test")
        tested = np.isin(owners, users[: max(1, round(_TEST_SHARE * len(users)))])
        return random.permutation(np.flatnonzero(tested == (self.split == "test")))


def generate_ahead(sources: Iterable[Source], workers: Workers) -> None:
    """Fill the cache, so that jobs do not each generate the same samples."""
    blocks = {block: partial(_fill, *block) for source in sources for block in source.blocks()}
    workers.run("Generating channels", blocks)


def joined(parts: list[Samples] | list[CsiSamples]) -> Samples:
    """The arrays that all parts have. The users of a mixture are not kept."""
    if len(parts) == 1:
        return parts[0]
    shapes = sorted({part.arrays["eigenvectors"].shape[2:] for part in parts})
    if len(shapes) > 1:
        listing = " and ".join(f"{subbands} x {ports}" for subbands, ports in shapes)
        raise InputError(f"the data sets differ in subbands x ports: {listing}")
    names = [name for name in parts[0].arrays if all(name in part.arrays for part in parts)]
    arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in names}
    return CsiSamples(arrays, None, parts[0].info)


def _block(deployment: Deployment, count: int, seed: int) -> CsiSamples:
    return generate_cached(deployment, count, seed)


def _fill(deployment: Deployment, count: int, seed: int) -> None:
    _block(deployment, count, seed)
