"""The two Faust agents. Each takes a batch from the transport and has its assignment handle it, without awaiting."""

from collections.abc import AsyncIterator, Callable

from streams.kafka.cluster import Cluster
from streams.kafka.offsets import Offsets
from streams.worker.assignment import Assignment
from streams.worker.backlog import Records
from streams.worker.transport import App, Batch


def register_agents(app: App, cluster: Cluster) -> None:
    app.agent(app.batch_topic(cluster.topic("requests")), name="selection")(
        _agent(Assignment.handle_requests)
    )
    app.agent(app.batch_topic(cluster.topic("completions")), name="telemetry")(
        _agent(Assignment.handle_completions)
    )


def _agent(handle: Callable[[Assignment, Records], Offsets]) -> Callable[[AsyncIterator[Batch]], object]:
    async def agent(stream: AsyncIterator[Batch]) -> None:
        async for batch in stream:
            if batch.handled.cancelled():
                continue  # a rebalance took the partitions; their next owner reads the records again
            try:
                next_offsets = handle(batch.assignment, batch.records)
            except Exception as error:
                batch.handled.set_exception(error)  # ends the process, with the offsets uncommitted
            else:
                batch.handled.set_result(next_offsets)

    return agent
