"""The policy and the events that every speed benchmark uses."""

import statistics

from tests.builders import document, multi_factor

WEIGHTS = {"quality": 0.4, "latency": 0.2, "cost": 0.2, "load": 0.2}


def config(candidates=8, algorithm=None):
    models = {
        f"model-{n}": {
            "price": 0.5 + n / 2,
            "quality_score": 0.6 + 0.3 * n / candidates,
            "context_window_size": 128_000,
        }
        for n in range(candidates)
    }
    return document(models, algorithm or multi_factor(weights=WEIGHTS, latency_metric="ttft"))


def request(n):
    return (
        b'{"request_id": "request-%012d", "route": "r", "input_tokens": %d, "max_output_tokens": 256,'
        b' "deadline_ms": 3600000, "user_id": "user-%08d"}' % (n, 200 + n * 37 % 4000, n % 1000)
    )


def completion(n, candidates=8):
    """It names a model, so that it gives samples even when it is read ahead of its request."""
    return (
        b'{"request_id": "request-%012d", "model": "model-%d", "ttft_ms": %d, "duration_ms": %d,'
        b' "output_tokens": 150}' % (n, n % candidates, 150 + n * 7919 % 499, 2500 + n % 900)
    )


def spread(values, digits=0):
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def ratio(ours, theirs):
    return f"{statistics.median(ours) / statistics.median(theirs):.2f}x"
