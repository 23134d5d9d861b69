"""The life of one gateway process."""

import asyncio
import logging
import resource
import signal
from contextlib import suppress
from pathlib import Path

from streams import tracing
from streams.errors import Failure
from streams.gateway.server import HttpServer
from streams.gateway.service import Gateway
from streams.gateway.settings import GatewaySettings
from streams.kafka import internals
from streams.loop import collect_garbage_rarely
from streams.policy import reload
from streams.policy.files import FileResources, PolicyReader
from streams.providers.http import ProviderClient
from streams.runner.encoding import Batcher

log = logging.getLogger(__name__)

_CONNECT_S = 5.0
_FLUSH_S = 5.0


async def run_gateway(reader: PolicyReader, config: Path, settings: GatewaySettings) -> None:
    """Until a signal. A second one cuts the calls that the first let go on."""
    loop, loaded, batcher = (
        asyncio.get_running_loop(),
        reload.stamp(config),
        Batcher(FileResources(config.parent)),
    )
    internals.check_aiokafka()
    tracing.start("gateway")
    _allow_open_files(2 * settings.max_calls + 4096)
    async with ProviderClient() as client:
        gateway = Gateway(reader.read(config), settings, client, batcher)
        server, workers = HttpServer(gateway), gateway.workers
        stopping, hurry, reload_asked = asyncio.Event(), asyncio.Event(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, lambda: (hurry if stopping.is_set() else stopping).set())
        loop.add_signal_handler(signal.SIGHUP, reload_asked.set)
        following = reload.follow(reader, config, loaded, gateway, reload_asked)
        # With workers, it is they who read the queues.
        pools = gateway.local.pool_watch(reads_queues=workers is None)
        await pools.look_up_all()
        work = [
            pools.run(),
            stopping.wait(),
            following,
            batcher.run(),
            server.close_silent_connections(),
            _keep_time(gateway),
        ]
        if workers:
            work += [workers.run(), workers.count_waiting_time()]
        tasks = [asyncio.create_task(each) for each in work]
        if workers:
            with suppress(TimeoutError):
                await asyncio.wait_for(workers.has_tried.wait(), _CONNECT_S)
        collect_garbage_rarely()
        host, port = settings.http
        try:
            port = await server.listen()
        except OSError as error:
            raise Failure(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
        log.info("The gateway serves policy %s at http://%s:%d/v1", gateway.policy.version, host, port)
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await server.drain(hurry)
        if workers:
            await workers.reports.flush(_FLUSH_S)
        for task in ended:
            task.result()


async def _keep_time(gateway: Gateway) -> None:
    while True:
        await asyncio.sleep(1)
        gateway.local.advance()


def _allow_open_files(count: int) -> None:
    """Each call holds two sockets, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard) if hard > 0 else count, hard))
