"""A webhook that changes nothing: `python empty_webhook.py HOST PEM`. It prints once it listens."""

import ssl
import sys

from aiohttp import web

PORT = 9444


async def allow(request):
    review = await request.json()
    response = {"uid": review.pop("request")["uid"], "allowed": True, "warnings": ["empty"]}
    return web.json_response(review | {"response": response})


if __name__ == "__main__":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2])
    app = web.Application()
    app.add_routes([web.post("/", allow)])
    web.run_app(app, host=sys.argv[1], port=PORT, ssl_context=tls, access_log=None, backlog=1024)
