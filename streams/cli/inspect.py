"""`selector route`, `selector explain` and `selector schema`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from streams.cli import options
from streams.cli.connection import partitioner, with_cluster, with_optional_cluster
from streams.cli.explanation import print_attempts, print_explanation, print_result
from streams.cli.output import print_json, printable
from streams.errors import BadInput, Failure

if TYPE_CHECKING:
    from streams.kafka.cluster import Cluster


@click.command()
@click.argument("request", default="{}")
@with_cluster
@partitioner
@click.option(
    "--route",
    "route_name",
    metavar="NAME",
    help="Ask for this route. Without it, the policy's rules choose one.",
)
@click.option(
    "--model",
    metavar="NAME",
    help="The request's model: auto, another name that reaches a route, or a model to pin.",
)
@click.option("--prompt", help="The text of the request's one user message.")
@click.option(
    "--input-tokens",
    type=int,
    help="The size of the input in tokens. Without it, the size is estimated from the prompt.",
)
@click.option("--max-output-tokens", type=int, help="The most tokens that the reply may have.")
@click.option(
    "--preview",
    is_flag=True,
    default=None,
    help="Show the decision and change nothing. Without this flag, the call counts as in flight until it"
    " is reported or its lease expires.",
)
@click.option(
    "--execute",
    is_flag=True,
    default=None,
    help="Have the job runner make the call, and print its result too.",
)
@click.option(
    "--timeout",
    type=options.Number(0, min_open=True),
    default=10.0,
    metavar="SECONDS",
    help="How long to wait for the decision.",
)
@click.option(
    "--result-timeout",
    type=options.Number(0, min_open=True),
    default=300.0,
    metavar="SECONDS",
    help="How long to wait for the result of --execute or of a looper.",
)
@click.option(
    "--words", is_flag=True, help="Print the decision in words, as `selector explain` does, in place of JSON."
)
def route(
    cluster: "Cluster",
    request: str,
    partitioner: Literal["crc32", "murmur2"],
    route_name: str | None,
    timeout: float,
    result_timeout: float,
    words: bool,
    **fields: Any,
) -> None:
    """Send one request and print its decision. REQUEST is JSON with any further fields.

    With --execute, or on a looper's route, it then waits for the result, and prints that too. Exits with 1 unless all went well.
    """
    import uuid

    from selector import InvalidEvent, Request, parse_event
    from selector.model.events import REQUESTS, request_field, with_defaults
    from selector.schema.diagnostics import suggest
    from streams.client import Client
    from streams.loop import run_loop

    given = {name: value for name, value in (fields | {"route": route_name}).items() if value is not None}
    try:
        parsed = parse_event(
            json.dumps(
                with_defaults({} | json.loads(request), {"request_id": uuid.uuid4().hex, "explain": True})
                | given
            ),
            REQUESTS,
            Request,
        )
    except InvalidEvent as fault:
        raise BadInput(str(fault)) from None
    except (ValueError, TypeError):
        raise BadInput("""REQUEST should be a JSON object, such as '{"region": "eu"}'.""") from None

    # A worker ignores unknown fields, but in a typed command one is a typo.
    if name := min((key for key in json.loads(request) if not request_field(key)), default=None):
        raise BadInput(f"A request has no field {name!r}{suggest(name, Request.model_fields)}")

    async def ask() -> bool:
        async with Client(
            cluster.broker,
            topic_prefix=cluster.prefix,
            partitioner=partitioner,
            properties=cluster.properties,
            **cluster.security,
        ) as client:
            try:
                decision = await client.route(parsed, timeout=timeout)
            except ValueError as problem:
                raise BadInput(str(problem)) from None
            (print_explanation if words else print_json)(decision)
            if decision["status"] != "running" or parsed.preview:
                return decision["status"] in ("selected", "running")
            try:
                result = await client.result(decision, timeout=result_timeout)
            except TimeoutError:
                raise Failure(f"No result within {result_timeout:g} s. Is a job runner running?") from None
            (print_result if words else print_json)(result)
            return result["status"] == "ok"

    try:
        went_well = run_loop(ask())
    except ConnectionError as problem:
        raise Failure(str(problem)) from None
    except TimeoutError:
        raise Failure(
            f"No answer within {timeout:g} s. Is a worker running with this --topic-prefix, with any job runner it needs?"
        ) from None
    if not went_well:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("request_id")
@click.option(
    "--file", help="Look in this file of decisions or recording (- is standard input), not on the topic."
)
@with_optional_cluster
@options.since
@click.option("--json", "as_json", is_flag=True, help="Print the decision, and any job's result, as JSON.")
@options.option(
    "--config", type=options.FILE, help="The policy, whose prices are used to show what each attempt cost."
)
@options.catalogs
def explain(
    cluster: "Cluster | None",
    request_id: str,
    file: str | None,
    since: float | None,
    as_json: bool,
    config: Path | None,
    catalogs: tuple[Path, ...],
) -> None:
    """Find the decision for REQUEST_ID and explain it in words.

    It shows which models were rejected and why, how the others scored, and how each attempt ended.
    For a refusal it also says what to do.
    """
    from selector.analysis.attempts import attempts_of
    from streams.loop import run_loop
    from streams.policy.files import PolicyReader
    from streams.tools.traffic.search import find_in_file, find_on_topic, find_reports

    policy, reports = (
        PolicyReader.with_catalogs(catalogs).read(config, quietly=True) if config else None,
        None,
    )
    if file is not None:
        decision, reports = find_in_file(file, request_id)
    elif cluster is not None:
        decision = run_loop(find_on_topic(cluster, "decisions", request_id, since))
    else:
        raise click.UsageError("Say where to look, with --broker or --file.")
    if decision is None:
        raise Failure(f"There is no decision for {printable(request_id)} there.")
    if as_json:
        print_json(decision)
    elif "lease" not in decision:
        print_explanation(decision)
    else:
        if cluster and file is None:
            try:
                reports = run_loop(find_reports(cluster, decision))
            except Failure as problem:
                click.echo(problem, err=True)
        attempts = attempts_of(decision, reports or (), policy)
        print_explanation(decision, attempts)
        if attempts:
            print_attempts(attempts, policy is not None)
        else:
            click.echo("No report of the call was found there, so its outcome is unknown.", err=True)
        if reports and policy and policy.version != decision["policy_version"]:
            click.echo(f"The prices are those of policy {policy.version}, which did not make this decision.")
    if cluster and file is None and decision["status"] == "running":
        if result := run_loop(find_on_topic(cluster, "results", request_id, since)):
            (print_json if as_json else print_result)(result)
            if "queue" in decision and result["calls"] and not as_json:
                click.echo(
                    f"To see why that deployment was chosen, explain {printable(result['calls'][-1]['id'])}."
                )
        else:
            click.echo("The job has no result yet.", err=True)


@click.command()
@click.argument(
    "name",
    type=click.Choice(["request", "completion", "started", "feedback", "decision", "result", "asyncapi"]),
)
@options.topic_prefix
def schema(name: str, topic_prefix: str) -> None:
    """Print the JSON Schema of the event NAME, or with asyncapi the AsyncAPI document of the topics."""
    from streams.wire import schemas

    click.echo(
        json.dumps(
            schemas.asyncapi(topic_prefix) if name == "asyncapi" else schemas.json_schema(name), indent=1
        )
    )
