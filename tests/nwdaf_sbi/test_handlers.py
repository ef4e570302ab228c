"""The parts of request handling that replace FastAPI's own."""

from typing import Annotated

import httpx
import pytest
from fastapi import Path, Request, Response
from pydantic import BaseModel

from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.http.direct_handler import direct_handler
from nwdaf_sbi.http.routing import SbiRoute, sbi_json, sbi_router
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.settings import NfSettings


class FastApiRoute(SbiRoute):
    use_direct_handler = False


class Item(BaseModel):
    size: int


async def put_item(number: Annotated[int, Path(gt=0)], item: Item, request: Request) -> Response:
    return sbi_json([number, 12 // item.size, await request.json(), len(await request.body())])


@pytest.fixture
async def http(tmp_path):
    router = sbi_router()
    router.routes.append(SbiRoute("/direct/{number}", put_item, methods=["PUT"]))
    router.routes.append(FastApiRoute("/fastapi/{number}", put_item, methods=["PUT"]))
    assert direct_handler(router.routes[0])
    settings = NfSettings(name="nf", port=8000, state_dir=tmp_path)
    app = NfApp(NetworkFunction("NWDAF", settings), "test", [router])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://nf") as http:
        yield http


@pytest.mark.parametrize(
    ("number", "body", "status"),
    [
        ("7", {"size": 3, "other": True}, 200),
        ("0", {"size": 3}, 400),
        ("7", {}, 400),
        ("7", [], 400),
        ("seven", {"size": "large"}, 400),
    ],
)
async def test_the_direct_handler_answers_as_fastapi_does(http, number, body, status):
    direct = await http.put(f"/direct/{number}", json=body)
    general = await http.put(f"/fastapi/{number}", json=body)
    assert direct.status_code == general.status_code == status
    assert direct.json() == general.json()


async def test_an_internal_error_is_answered_with_a_problem_and_counted(http):
    answer = await http.put("/direct/7", json={"size": 0})
    assert (answer.status_code, answer.json()["cause"]) == (500, "SYSTEM_FAILURE")
    assert 'route="/direct/{number}",status="500"} 1.0' in (await http.get("/metrics")).text
