"""Small CSI models and random data for tests."""

from dataclasses import replace

import numpy as np

from csi_feedback.samples import unit_norm
from csi_feedback.settings import CsiSettings
from csi_feedback.task import CsiFeedbackTask
from nwdaf_ml.task import TrainingJob

HELD_OUT = slice(256, None)


def untrained(samples, **settings):
    task = CsiFeedbackTask(CsiSettings(**settings))
    return task, task.initial_model(task.statistics(samples), seed=1)


def train(samples, steps, **settings):
    task, model = untrained(samples, local_steps=steps, batch_size=32, **settings)
    return task, replace(model, weights=task.train(model, samples, TrainingJob(1, 1, 1)).weights)


def sgcs_of(task, model, samples):
    return task.metrics(task.evaluate(model, samples))["sgcs"]


def noise(*shape, seed=0):
    random = np.random.default_rng(seed)
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)


def similarity(first, second):
    """The squared cosine between each pair of vectors on the last axis."""
    return np.abs((unit_norm(first).conj() * unit_norm(second)).sum(-1)) ** 2
