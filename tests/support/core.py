"""A core inside the test's own event loop: real NFs on real sockets, without the launcher."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
from fastapi import FastAPI, Request, Response

from nwdaf_sbi.host import Host
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import listening, serving
from nwdaf_testbed.hosting.roles import create_app, settings_type
from tests.support.runs import LINE_TASK, read_lines


class Core:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.host = folder, stack, Host(folder)
        self.nrf_port = self.free_port()
        self.nrf_url = f"http://127.0.0.1:{self.nrf_port}"

    def free_port(self):
        return self.stack.enter_context(reserve_port("127.0.0.1")).getsockname()[1]

    def build(self, role, name=None, hook=None, **settings):
        """An NF's app, by default with the line task. `hook` is the one that its role takes."""
        name = name or role
        defaults = {
            "name": name,
            "port": self.nrf_port if role == "nrf" else self.free_port(),
            "nrf": self.nrf_url,
            "state_dir": self.folder / name,
        }
        if role not in ("nrf", "udm"):
            defaults["task"] = LINE_TASK
        settings = settings_type(role).model_validate(defaults | settings)
        return create_app(role, settings, self.host, gate=hook, wrap_trainer=hook, start=hook)

    async def start(self, role, name=None, hook=None, wait=True, stack=None, **settings):
        """Start an NF, and return its app once it is registered."""
        app = self.build(role, name, hook, **settings)
        await (stack or self.stack).enter_async_context(serving(app))
        if wait:
            await app.nf.wait_until_ready()
        return app

    async def result(self, name="consumer", **settings):
        """Run a consumer to its end."""
        procedure = (await self.start("consumer", name, **settings)).procedure
        await procedure.finished.wait()
        return procedure.result

    async def serve(self, app):
        """Serve any ASGI app, and return its URL."""
        port = self.free_port()
        await self.stack.enter_async_context(listening(app, "127.0.0.1", port))
        return f"http://127.0.0.1:{port}"

    async def inbox(self):
        """Return a callback URL, and the queue that gets the JSON bodies posted to it."""
        app, bodies = FastAPI(), asyncio.Queue()

        @app.post("/callback")
        async def callback(request: Request):
            bodies.put_nowait(await request.json())
            return Response(status_code=204)

        return f"{await self.serve(app)}/callback", bodies

    async def http(self):
        """An HTTP/1.1 client."""
        return await self.stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=60))

    def events(self, kind, /, **fields):
        lines = read_lines(self.folder / "events.jsonl")
        return [e for e in lines if e["event"] == kind and fields.items() <= e.items()]

    @property
    def trace(self):
        return read_lines(self.folder / "trace.jsonl")


@asynccontextmanager
async def empty_core(folder):
    async with AsyncExitStack() as stack:
        yield Core(folder, stack)
