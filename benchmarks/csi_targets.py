"""The best CSI models against eType II: `python -m benchmarks.csi_targets [CASE...]`.

Each case is scenarios/csi-best.yaml, with a few keys changed, through `nwdaf-fl run`. Runs are kept
in --out, and one that is already there is only scored. Scores are on the consumer's test data.
"""

import argparse
import json
import resource
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.csi_federation import ScenarioFederation
from benchmarks.csi_plain import PlainCodec
from benchmarks.harness.runs import COMMAND, SCENARIOS
from csi_feedback.codebook import legal_codebooks
from csi_feedback.evaluation import open_model
from csi_feedback.kpis import codebook_at, mean_and_margin, transmit
from csi_feedback.model.autoencoder import Autoencoder
from csi_feedback.model.cost import cost_of
from csi_feedback.studies.payload import bits_for
from nwdaf_ml.data import Samples
from nwdaf_testbed.scenario.loading import load_scenario

BEST = SCENARIOS / "csi-best.yaml"
# The search changes no weight, so the further cases train without it.
_LARGER = ["task.search=0", "task.learning_rate=0.0035", "consumer.max_rounds=80"]
CASES = {
    "60": [],
    "120": ["task.payload_bits=120", *_LARGER],
    "240": ["task.payload_bits=240", *_LARGER],
    "rank-2": ["task.rank=2", "task.search=0"],
}


def train(case: str, folder: Path) -> None:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, options = cpu_seconds(), [f"--set={each}" for each in CASES[case]]
    subprocess.run([COMMAND, "run", BEST, "--out", folder, *options], check=True)
    print(f"{case}: {cpu_seconds() - before:.0f} CPU seconds", flush=True)


def best_plain_codec(module: Autoencoder, federation: ScenarioFederation) -> PlainCodec:
    """With the number of peaks that validates best, which need not be the network's."""
    training = federation.training[0].arrays["eigenvectors"][:3000]
    validation, usual = federation.consumer_data("monitor"), module.settings.peak_count
    choices = (module.settings.model_copy(update={"peaks": usual + n}) for n in (-2, -1, 0, 1))
    modules = (Autoencoder(s, module.geometry, module.subbands) for s in choices if s.peaks >= 0)
    codecs = (PlainCodec(each, training) for each in modules)
    return max(codecs, key=lambda codec: transmit(codec, validation).sgcs.mean())


def codebook_curve(module: Autoencoder, test: Samples) -> list[tuple[int, float]]:
    shape = (module.geometry, module.subbands, module.settings.rank)
    scores = [transmit(codebook, test) for codebook in legal_codebooks(*shape)]
    return [(each.bits, each.sgcs.mean()) for each in scores]


def score(out: Path, case: str) -> str:
    federation, search = ScenarioFederation(BEST, CASES[case]), load_scenario(BEST).task.search
    test, codecs = federation.consumer_data("test"), {}
    for label, tries in ((f"search {search}", search), ("no search", 0)):
        task, model = open_model(out / case / "model.safetensors", tries)
        codecs[label] = task.codec(model)
    module = codecs["no search"].module
    costs = {label: cost_of(codec.module) for label, codec in codecs.items()}
    codecs["no network"] = best_plain_codec(module, federation)
    reference = codebook_at(task.settings.rank * task.settings.payload_bits, module.geometry, test)
    curve = codebook_curve(module, test)
    seconds = json.loads((out / case / "summary.json").read_text())["seconds"]
    lines = [
        f"{case}: {costs['no search'].parameters:,} parameters, a run of {seconds:.0f} s",
        f"  eType II at {reference.bits} bits: {np.round(reference.sgcs.mean(0), 4)}",
    ]
    for label, codec in codecs.items():
        sgcs = transmit(codec, test).sgcs
        gains = (mean_and_margin(layer) for layer in (sgcs - reference.sgcs).T)
        equal = bits_for(sgcs.mean(), curve)
        line = f"  {label:<11}{np.round(sgcs.mean(0), 4)}  gain "
        line += ", ".join(f"{gain:+.4f} ±{margin:.4f}" for gain, margin in gains)
        line += f"  eType II needs {equal:.0f} bits" if equal else "  outside eType II's range"
        if cost := costs.get(label):
            line += f"  MFLOPs {cost.encoder_flops / 1e6:.1f} + {cost.decoder_flops / 1e6:.1f}"
        lines.append(line)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/csi-targets"))
    options = parser.parse_args()
    cases = options.cases or list(CASES)
    for case in cases:
        if not (options.out / case / "summary.json").exists():
            train(case, options.out / case)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        print(*pool.map(partial(score, options.out), cases), sep="\n")


if __name__ == "__main__":
    main()
