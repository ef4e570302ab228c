"""The line task, whose rounds wait until a file allows them, so that a test sets the pace."""

from pathlib import Path

from scenarios import line_task


class GatedSettings(line_task.LineSettings):
    gate: str = ""


class GatedTask(line_task.LineTask):
    settings_type = GatedSettings

    def train(self, model, samples, job):
        while int(Path(self.settings.gate).read_text() or 0) < job.round:
            if job.cancelled.wait(0.02):
                break
        return super().train(model, samples, job)
