"""Another vendor's MTLF, which asks our FL client to train."""

from fastapi import FastAPI, Response

from benchmarks.harness.runs import LINE_TASK
from nwdaf_ml.model import encode_model
from nwdaf_ml.registry import TaskSpec
from tests.support.foreign_client import SUBSCRIPTIONS, VENDOR

MODEL = TaskSpec(**LINE_TASK).build().initial_model({}, 1)


class Mtlf:
    """Offers MODEL, and subscribes with the body of a plain delegated training."""

    async def meet(self, core, client):
        files = FastAPI()
        files.get("/model")(lambda: Response(encode_model(MODEL)))
        address = {"mLModelUrl": await core.serve(files) + "/model"}
        self.models = [{"event": "LINE", "mLFileAddr": address}]
        self.http, (self.uri, self.inbox) = await core.http(), await core.inbox()
        self.url = client.nf.api_root + SUBSCRIPTIONS
        return self

    async def subscribe(self, event=None, **rest):
        events = [
            {"mLEvent": "LINE", "mLEventFilter": {}, "modelInterInfo": "line/8;safetensors"}
            | (event or {})
        ]
        body = {
            "mLEventSubscs": events,
            "notifUri": self.uri,
            "notifCorreId": "n",
            "suppFeats": "0",
        }
        reply = await self.http.post(self.url, json=body | rest)
        self.location = reply.headers.get("location")
        return reply

    async def patch(self, **body):
        headers = {"content-type": "application/merge-patch+json"}
        return await self.http.patch(self.location, json=body, headers=headers)

    async def result(self):
        notif = await self.inbox.get()
        return notif, (
            await self.http.get(notif["mLModelInfos"][0]["mLFileAddr"]["mLModelUrl"])
        ).content

    async def round(self, round_ind, last_counted, number):
        round_request = {"kind": "train", "round": number, "rounds": 9, "lastCounted": last_counted}
        await self.patch(roundInd=round_ind, mLModelInfos=self.models, **{VENDOR: round_request})
        return (await self.result())[1]
