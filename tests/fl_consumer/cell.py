"""Drives a consumer's life cycle API."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import yaml
from openapi_schema_validator import OAS30Validator

from benchmarks.harness.runs import ROOT
from nwdaf_ml.model import Model, encode_model
from tests.fl_consumer.bearing_task import users, vectors

TASK = {"file": Path(__file__).with_name("bearing_task.py")}
API = "/nwdaf-fl-life-cycle/v1"
DOCUMENT = yaml.load((ROOT / "openapi/consumer.yaml").read_text(), yaml.CSafeLoader)


def tensor(values):
    return {"shape": list(values.shape), "data": values.ravel().tolist()}


class Cell:
    """A consumer, as its operator sees it. Every answer is held to the published document."""

    def __init__(self, core, http):
        self.core, self.http, self.port = core, http, core.free_port()
        self.running = AsyncExitStack()
        core.push_async_callback(self.running.aclose)
        self.seeds = iter(range(1, 1000))

    def file(self, name, centre, bits=2, plane="azimuth", **keys):
        path, settings = self.core.folder / f"{name}.safetensors", {"bits": bits, "plane": plane}
        path.write_bytes(
            encode_model(Model("bearing", settings, {"direction": vectors([centre])[0]}))
        )
        return {"id": name, "file": path} | keys

    async def start(self, wait=True, patience_s=120, **options):
        await self.running.aclose()
        settings = {"task": TASK, "port": self.port, "max_rounds": 1, "patience_s": patience_s}
        self.app = await self.core.start(
            "consumer",
            stack=self.running,
            wait=wait,
            life_cycle={"batch": 32} | options,
            **settings,
        )

    async def call(self, path, body=None, status=200, method="POST"):
        url = f"http://127.0.0.1:{self.port}{API}{path}"
        reply = await self.http.request(method, url, json=body)
        assert reply.status_code == status, reply.text
        parts = path.split("/")
        template = "/".join([*parts[:2], "{modelId}", *parts[3:]]) if len(parts) > 2 else path
        response = DOCUMENT["paths"][API + template][method.lower()]["responses"][str(status)]
        if status == 200:
            schema = response["content"]["application/json"]["schema"]
            OAS30Validator(schema | {"components": DOCUMENT["components"]}).validate(reply.json())
        return reply.json() if reply.content else None

    async def catalog(self):
        catalog = await self.call("/models", method="GET")
        return catalog["activeModelId"], {each["modelId"]: each for each in catalog["models"]}

    async def see(self, centre, count=32):
        """Post ground truth, and return the model that is active afterwards."""
        inputs = tensor(users(centre, count, next(self.seeds)))
        await self.call("/measurements", {"inputs": inputs}, 204)
        return (await self.catalog())[0]

    def next_event(self, kind):
        found = asyncio.get_running_loop().create_future()
        self.app.nf.on_event.append(
            lambda event, fields: event == kind and not found.done() and found.set_result(fields)
        )
        return found

    @property
    def switches(self):
        return [(each["action"], each["model"]) for each in self.core.events("model_switched")]
