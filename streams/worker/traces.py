"""A span for each decision. It is read from what an answer wrote, so answering itself knows nothing of traces."""

from collections.abc import Callable

import orjson
from aiokafka import ConsumerRecord

from streams import tracing
from streams.kafka.records import ProducerRecord
from streams.wire.admissions import ADMISSION_HEADER
from streams.wire.job_headers import JOB_HEADER
from streams.worker.progress import PartitionProgress
from streams.worker.write_order import BatchOutput

Answer = Callable[[ConsumerRecord, PartitionProgress, float, BatchOutput], ProducerRecord | None]


def with_spans(answer: Answer, tracer: "tracing.Tracer", jobs_topic: str) -> Answer:
    def traced(
        record: ConsumerRecord, progress: PartitionProgress, now_s: float, output: BatchOutput
    ) -> ProducerRecord | None:
        # A runner may ask many times for one call, and writes the span of the answer that it uses.
        if any(name == ADMISSION_HEADER for name, _ in record.headers):
            return answer(record, progress, now_s, output)
        span, tp = tracer.consuming("decide", record), (jobs_topic, record.partition)
        jobs_before = len(output.jobs.get(tp, ()))
        entry = answer(record, progress, now_s, output)
        if len(jobs := output.jobs.get(tp, [])) > jobs_before:
            key, value, headers = jobs[-1]
            jobs[-1] = key, value, span.job_headers(headers)
            if entry is None:
                span.describe({"selector.job": orjson.loads(dict(headers)[JOB_HEADER])["step"]})
                span.end()
        if entry and span.is_sampled:
            decision = orjson.loads(entry[1])
            if "preview" not in decision:  # gateways send previews all the time, to see who answers
                span.end_outcome(decision)
        return entry

    return traced
