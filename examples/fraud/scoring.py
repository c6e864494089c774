"""Stands for somebody else's scoring service: `python -m examples.fraud.scoring --port 9000`."""

import argparse
import asyncio

from aiohttp import web

BASE_RISKS = {"grocery": 1, "travel": 10, "electronics": 25, "gambling": 45}
CENTS_FOR_A_POINT = 2000
_THINKING_SECONDS = 0.01


async def score(request: web.Request) -> web.Response:
    question = await request.json()
    await asyncio.sleep(_THINKING_SECONDS)
    risk = BASE_RISKS[question["category"]] + question["cents"] // CENTS_FOR_A_POINT
    return web.json_response(risk)


async def ready(_: web.Request) -> web.Response:
    return web.Response()


def service() -> web.Application:
    application = web.Application()
    application.add_routes([web.post("/score", score), web.get("/debug/ready", ready)])
    return application


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9000)
    web.run_app(service(), host="127.0.0.1", port=parser.parse_args().port, access_log=None)
