"""A streaming chat gateway that asks route-selector where each request should go.

    python gateway.py --broker 127.0.0.1:9092 --backend small=http://127.0.0.1:8001/v1 --backend large=...

It follows the fallback chain only before the first token: after that, a retry would repeat text.
"""

import argparse
import math
import os

import openai
from aiohttp import web

from streams.client import Client


async def relay(call, backend, body, request, response):
    """Stream one attempt to the caller. The response is begun only once there is something to send."""
    options = {key: body[key] for key in ("messages", "tools", "max_tokens", "temperature") if key in body}
    stream = await backend.chat.completions.create(
        model=call.choice.get("lora_name", call.choice["provider_model_id"]),
        reasoning_effort=call.choice.get("reasoning_effort", openai.NOT_GIVEN),
        stream=True,
        stream_options={"include_usage": True},
        **options,
    )
    call.response(stream.response.status_code, stream.response.headers)
    held = b""
    async with stream:
        async for chunk in stream:
            held += f"data: {chunk.model_dump_json(exclude_none=True)}\n\n".encode()
            if chunk.usage:
                call.usage(
                    input_tokens=chunk.usage.prompt_tokens, output_tokens=chunk.usage.completion_tokens
                )
            if any(choice.delta.content or choice.delta.tool_calls for choice in chunk.choices):
                call.first_token()
                await response.prepare(request)
            if response.prepared:
                await write(response, held)
                held = b""
    await response.prepare(request)
    await write(response, held + b"data: [DONE]\n\n")


async def write(response, data):
    try:
        await response.write(data)
    except ConnectionError as error:
        raise CallerLeft from error  # not the provider's disconnect, so it must not look like one


class CallerLeft(Exception):
    pass


def make_app(client, backends):
    async def chat(request):
        body = await request.json()
        decision = await client.route(
            messages=body["messages"], tools=body.get("tools"), max_output_tokens=body.get("max_tokens")
        )
        if "model" not in decision:
            wait = (
                {"Retry-After": str(math.ceil(decision["retry_after_ms"] / 1000))}
                if "retry_after_ms" in decision
                else {}
            )
            return web.json_response(
                {"error": {"message": decision["message"]}}, status=decision["code"], headers=wait
            )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        for attempt in range(1 + len(decision["fallback_chain"])):
            try:
                async with client.call(decision, attempt) as call:
                    await relay(call, backends[call.choice["deployment"]], body, request, response)
            except CallerLeft:
                break
            except openai.BadRequestError as error:
                return web.json_response({"error": error.body}, status=400)
            except Exception:
                if response.prepared:
                    raise
            else:
                break
        else:
            return web.json_response({"error": {"message": "Every deployment failed."}}, status=502)
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return app


async def start(arguments):
    client = await Client(arguments.broker, topic_prefix=arguments.topic_prefix).__aenter__()
    key = os.environ.get("OPENAI_API_KEY", "none")
    urls = dict(each.split("=", 1) for each in arguments.backend)
    # The fallback chain does the retrying.
    app = make_app(
        client,
        {name: openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0) for name, url in urls.items()},
    )
    app.on_cleanup.append(client.__aexit__)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--broker", required=True)
    parser.add_argument("--topic-prefix", default="selector")
    parser.add_argument("--backend", action="append", required=True, metavar="DEPLOYMENT=URL")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    web.run_app(start(arguments), host="127.0.0.1", port=arguments.port)
