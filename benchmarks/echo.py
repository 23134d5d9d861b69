"""The peers that only copy each request to the decisions topic: `python echo.py faust|aiokafka BROKER PREFIX`."""

import sys

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def bare(broker, prefix):
    consumer = AIOKafkaConsumer(
        f"{prefix}.requests", bootstrap_servers=broker, group_id=prefix, auto_offset_reset="earliest"
    )
    async with consumer, AIOKafkaProducer(bootstrap_servers=broker, acks="all") as producer:
        while True:
            for place, records in (await consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    await producer.send(f"{prefix}.decisions", record.value, record.key, place.partition)


def plain_faust(broker, prefix):
    import faust

    app = faust.App(
        prefix,
        broker=f"kafka://{broker}",
        value_serializer="raw",
        web_enabled=False,
        topic_disable_leader=True,
    )
    decisions = app.topic(f"{prefix}.decisions")

    @app.agent(app.topic(f"{prefix}.requests"), name="echo")
    async def echo(stream):
        async for event in stream.events():
            await decisions.send(key=event.key, value=event.value, partition=event.message.partition)

    faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()


if __name__ == "__main__":
    if sys.argv[1] == "faust":
        plain_faust(*sys.argv[2:])
    else:
        uvloop.run(bare(*sys.argv[2:]))
