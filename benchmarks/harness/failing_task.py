"""The line task, which fails at a client for as long as a file exists."""

from dataclasses import replace
from pathlib import Path

from nwdaf_ml.training.trainer import CannotContribute
from scenarios import line_task


class FailingData(line_task.LineData):
    fails_while: str = ""


class FailingTask(line_task.LineTask):
    data_type = FailingData

    def load(self, data, request):
        return replace(super().load(data, request), info={"fails_while": data.fails_while})

    def train(self, model, samples, job):
        if Path(samples.info["fails_while"]).is_file():
            raise CannotContribute("its device is busy")
        return super().train(model, samples, job)
