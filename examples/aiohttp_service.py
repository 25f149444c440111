"""An ordinary aiohttp application, served and fetched over mrc.

python aiohttp_service.py serve PORT [--uvloop]
python aiohttp_service.py get URL [--uvloop]
"""

import asyncio
import sys
from typing import Any

import aiohttp
from aiohttp import web

import mrc.aio


async def hello(request: web.Request) -> web.Response:
    return web.Response(text=f"hello, {request.remote}\n")


async def source(request: web.Request) -> web.FileResponse:
    return web.FileResponse(__file__)


app = web.Application()
app.add_routes([web.get("/", hello), web.get("/source", source)])


async def serve(port: int) -> None:
    runner = web.AppRunner(app)
    await runner.setup()
    assert runner.server
    server = await mrc.aio.create_server(runner.server, port=port)  # in place of web.TCPSite
    print(f"listening on port {server.sockets[0].getsockname()[1]}", flush=True)
    try:
        await server.serve_forever()
    finally:
        await runner.cleanup()


class Connector(aiohttp.BaseConnector):
    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> Any:
        assert req.port
        _, protocol = await mrc.aio.create_connection(self._factory, req.host, req.port, ssl=req.is_ssl())
        return protocol


async def get(url: str) -> None:
    async with aiohttp.ClientSession(connector=Connector()) as session, session.get(url) as response:
        print(await response.text(), end="")


if __name__ == "__main__":
    words, run = sys.argv[1:], asyncio.run
    if "--uvloop" in words:
        import uvloop

        words.remove("--uvloop")
        run = uvloop.run
    match words:
        case ["serve", port]:
            run(serve(int(port)))
        case ["get", url]:
            run(get(url))
        case _:
            sys.exit(__doc__)
