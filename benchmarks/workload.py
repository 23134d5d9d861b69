"""The policies and the events that the speed benchmarks use."""

import random
import statistics
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from harness.builders import document, multi_factor

WEIGHTS = {"quality": 0.4, "latency": 0.2, "cost": 0.2, "load": 0.2}
# Every decision is held against these, and no benchmark reaches them, so that each request gets a model.
LIMITS = {"rpm": 10**7, "tpm": 10**11, "max_inflight": 10**6}
TENANTS = 20
_WORDS = (
    "please tell me about the best way to plan a short trip with my family and what we should pack for it"
)
_CODE_WORDS = ["python", "stack trace", "compile", "regex", "sql", "unit test", "refactor", "segfault"]


class Workload(NamedTuple):
    name: str
    config: dict
    request: Callable[[int], bytes]
    completion: Callable[[int], bytes]  # these name each model in turn


def config(candidates=8, algorithm=None):
    """The plain policy: one route with no rules, and one deployment with no limits for each model."""
    models = {
        f"model-{n}": {
            "price": 0.5 + n / 2,
            "quality_score": 0.6 + 0.3 * n / candidates,
            "context_window_size": 128_000,
        }
        for n in range(candidates)
    }
    return document(models, algorithm or multi_factor(weights=WEIGHTS, latency_metric="ttft"))


def limited_config(scope):
    """The plain policy with two deployments for each model, each with all three limits."""
    policy = config() | {"limits": {"scope": scope}}
    for model in policy["providers"]["models"]:
        model["backend_refs"] = [{"name": region, "region": region} | LIMITS for region in ("eu", "us")]
    return policy


def realistic_config():
    """Limits for the whole cluster, tenants with rates and budgets, and three routes with rules before the usual one."""
    policy = limited_config("cluster")
    tenant = {"rpm": LIMITS["rpm"], "tpm": LIMITS["tpm"], "budget": {"amount": 10**6, "period": "month"}}
    policy["tenants"] = [
        {"name": f"team-{n}"} | tenant | ({"regions": ["eu"]} if n % 5 == 0 else {}) for n in range(TENANTS)
    ]
    routing = policy["routing"]
    routing["signals"] = {
        "keywords": [{"name": "code", "keywords": _CODE_WORDS}],
        "context": [{"name": "long", "min_tokens": 3800}],
        "metadata": [{"name": "premium", "key": "plan", "predicate": {"equals": "premium"}}],
    }
    (usual,) = routing["decisions"]
    rules = {"premium": "metadata", "code": "keyword", "long": "context"}
    routing["decisions"] += [
        usual
        | {"name": name, "priority": 30 - 10 * n, "rules": {"type": kind, "name": name}}
        | {"modelRefs": usual["modelRefs"][4 - n :]}
        for n, (name, kind) in enumerate(rules.items())
    ]
    return policy


def config_with_routes(count, kind="metadata", has_own_weights=False):
    """Routes over the same models, each with a rule on its own value of one metadata key, or on its own five keywords."""
    policy = config()
    routing, names = policy["routing"], [f"r{n}" for n in range(count)]
    routing["signals"] = (
        {"metadata": [{"name": name, "key": "team", "predicate": {"equals": name}} for name in names]}
        if kind == "metadata"
        else {"keywords": [{"name": name, "keywords": _keywords(n)} for n, name in enumerate(names)]}
    )
    routing["decisions"] = [
        routing["decisions"][0] | {"name": name, "rules": {"type": kind, "name": name}} for name in names
    ]
    for n, route in enumerate(routing["decisions"] if has_own_weights else ()):
        route["algorithm"] = multi_factor(weights=WEIGHTS | {"quality": 0.4 + n / 1e4}, latency_metric="ttft")
    return policy


def _keywords(route):
    chance = random.Random(route)
    return ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(6, 10))) for _ in range(5)]


def _text(seed, size, keyword=""):
    """Ordinary words, with the keyword somewhere among them."""
    chance = random.Random(seed)
    words = " ".join(chance.choices(_WORDS.split(), k=size))[: size - len(keyword)].split()
    words.insert(chance.randrange(len(words)), keyword)
    return " ".join(filter(None, words)).encode()


def by_name(routes):
    return lambda n: request(n).replace(b'"route": "r"', b'"route": "r%d"' % (n % routes))


def by_rules(routes):
    return lambda n: request(n).replace(b'"route": "r"', b'"metadata": {"team": "r%d"}' % (n % routes))


def by_keywords(routes):
    """Prompts of 1 KB, each with a keyword of one route."""
    prompts = [_text(n, 1024, _keywords(n % routes)[n % 5]) for n in range(1000)]
    return lambda n: request(n).replace(b'"route": "r"', b'"prompt": "%s"' % prompts[n % 1000])


def request(n):
    return (
        b'{"request_id": "request-%012d", "route": "r", "input_tokens": %d, "max_output_tokens": 256,'
        b' "deadline_ms": 3600000, "user_id": "user-%08d"}' % (n, 200 + n * 37 % 4000, n % 1000)
    )


_QUESTIONS = [_text(n, 300, _CODE_WORDS[n % 8] if n % 7 == 0 else "") for n in range(91)]


def realistic_request(n):
    """It names no route. About a tenth go to each route with a rule, and the rest fail all three."""
    plan = b"premium" if n % 11 == 0 else b"free"
    fields = b'"tenant": "team-%d", "metadata": {"plan": "%s"}, "prompt": "%s"'
    if n % 9 < 2:  # a worker leaves these to pydantic, which is slower
        fields += b', "tools": [{"type": "function", "function": {"name": "search", "parameters": {}}}]'
    return request(n).replace(b'"route": "r"', fields % (n % TENANTS, plan, _QUESTIONS[n % 91]))


def completion(n, candidates=8):
    """It names a model, so that it gives samples even when it is read ahead of its request."""
    return (
        b'{"request_id": "request-%012d", "model": "model-%d", "ttft_ms": %d, "duration_ms": %d,'
        b' "output_tokens": 150}' % (n, n % candidates, 150 + n * 7919 % 499, 2500 + n % 900)
    )


def leased_completion(n):
    """For a call whose request is sure to have been read. It names nothing, and so reports on what was picked."""
    return completion(n).replace(
        b'"model": "model-%d"' % (n % 8), b'"input_tokens": %d' % (190 + n * 37 % 4000)
    )


def deployment_completion(n):
    """For a policy with two deployments a model."""
    region = b"eu" if n // 8 % 2 else b"us"
    return completion(n)[:-1] + b', "deployment": "%s", "input_tokens": %d}' % (region, 190 + n * 37 % 4000)


def plain(candidates=8, algorithm=None):
    return Workload(
        "plain", config(candidates, algorithm), request, partial(completion, candidates=candidates)
    )


def limited(scope="worker"):
    return Workload(
        f"two limited deployments, {scope} scope", limited_config(scope), request, deployment_completion
    )


def realistic():
    return Workload("realistic", realistic_config(), realistic_request, deployment_completion)


def with_routes(count, found_by, has_own_weights=False):
    config = config_with_routes(count, "keyword" if found_by == "keywords" else "metadata", has_own_weights)
    request = {"name": by_name, "metadata": by_rules, "keywords": by_keywords}[found_by]
    return Workload(f"{count:,} routes", config, request(count), completion)


def spread(values, digits=0):
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def times(ours, theirs):
    return statistics.median(ours) / statistics.median(theirs)


def ratio(ours, theirs):
    return f"{times(ours, theirs):.2f}x"


def verdict(target, value, unit="x", at_least=0.0, at_most=inf):
    bound = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    print(
        f"  {'PASS' if at_least <= value <= at_most else 'MISS'} {target}: {value:,.2f}{unit}, {bound}{unit}"
    )
