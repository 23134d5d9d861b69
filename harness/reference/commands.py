"""The page of commands, from their click declarations."""

import inspect
import re
from collections.abc import Iterator

import click

from harness.reference.markdown import Undescribed, code, document, link, listed, sentences, table
from streams.cli import cli
from streams.cli.connection import with_cluster
from streams.errors import BadInput, Failure

_INTRODUCTION = """
Everything is done through one program, `selector`. `selector COMMAND --help` prints what this page says of that
command, and `selector --version` prints the version. [Concepts](../concepts.md) defines the terms.

Many options can also be set by an environment variable, and the option wins if both are given. These two lines do the
same:

```sh
selector run --config examples/quickstart.yaml --broker 127.0.0.1:9092
SELECTOR_BROKER=127.0.0.1:9092 selector run --config examples/quickstart.yaml
```
"""
# The variables that stand for no option. A test compares them with the source.
VARIABLES = {
    "SELECTOR_SASL_PASSWORD": "It holds the SASL password, or the client secret for `--sasl-token-url`.",
    "SELECTOR_TLS_KEY_PASSWORD": "It holds the passphrase of the key in `--tls-key`.",
    "SELECTOR_HTTP_TOKEN": (
        "It holds a bearer token. A worker then requires it on every HTTP route but the health probes, and a "
        "runner or a gateway requires it on `/metrics`."
    ),
    "SELECTOR_JOBS_HTTP": (
        "It holds the `HOST:PORT` at which the job runner that a worker starts serves its probes and metrics. "
        "Without it, that runner serves none."
    ),
}
_OTHER_VARIABLES = """
The standard `OTEL_…` variables turn on [traces](../integrations.md#traces). A policy can read any variable as `${NAME}`, and
it names the variables that hold API keys in `api_key_env`.
"""
_EXIT_CODES = {
    "0": "The command did what was asked.",
    str(
        Failure.exit_code
    ): "The command could not finish, or its check failed. For example, Kafka could not be reached, "
    "`doctor` found a problem, `route` got a refusal, or `load` missed a threshold.",
    str(
        BadInput.exit_code
    ): "An option, the policy or another input file cannot be used. The message says why.",
    "3": "`batch` finished every line and some failed, or its dry run found lines that would fail.",
    "130, 143": "SIGINT or SIGTERM stopped `batch` with some lines unfinished. Run the same command to go on.",
}
_COLUMNS = ("Option", "Default", "Variable", "Meaning")
_KAFKA = "Kafka options"
_KAFKA_OPTIONS = click.command()(with_cluster(lambda: None)).params


def commands(group: click.Group = cli, path: str = "selector") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def _marked(text: str) -> str:
    """Help is plain text, in which options and variables are not marked as code."""
    return re.sub(
        r"`[^`]*`|(?<![\w-])(--[a-z][a-z0-9-]*|SELECTOR_[A-Z_]+)",
        lambda m: code(m[1]) if m[1] else m[0],
        text,
    )


def _values(option: click.Option) -> str:
    kind = option.type
    if isinstance(kind, click.Choice):
        return f"It is {listed(map(code, kind.choices))}."
    if not isinstance(kind, click.IntRange | click.FloatRange):
        return ""
    bounds = [
        f"{words[is_open]} {bound:,.10g}"
        for bound, is_open, words in (
            (kind.min, kind.min_open, ("at least", "above")),
            (kind.max, kind.max_open, ("at most", "below")),
        )
        if bound is not None and bound < 2**62
    ]
    return f"It must be {' and '.join(bounds)}."


def _default(option: click.Option) -> str:
    default = option.to_info_dict()["default"]
    if option.required:
        return "required"
    if option.is_flag:
        return "on" if default else "off"
    if isinstance(default, int | float):
        return f"{default:,.10g}"
    return (
        ", ".join(map(code, default if isinstance(default, list | tuple) else [default]))
        if default
        else "none"
    )


def _row(option: click.Parameter, command: str) -> tuple[str, ...]:
    assert isinstance(option, click.Option)
    text, _, told = (option.help or "").partition("[default: ")
    names = ", ".join(sorted(option.opts, key=len) + option.secondary_opts)
    if not option.is_flag:
        kinds = {click.Path: "FILE", click.Choice: "CHOICE", click.types.StringParamType: "TEXT"}
        names += f" {option.metavar or kinds.get(type(option.type), 'N')}"
    repeat = "You can repeat it." if option.multiple and "Repeat" not in text else ""
    meaning = " ".join(
        filter(None, (_marked(sentences(text, f"{command} {names}")), _values(option), repeat))
    )
    default = _marked(told.removesuffix("]")) or _default(option)
    return code(names), default, code(option.envvar) if option.envvar else "", meaning


def _section(name: str, command: click.Command) -> Iterator[str]:
    paragraphs = [
        _marked(sentences(each, name)) for each in inspect.cleandoc(command.help or "").split("\n\n")
    ]
    yield f"## {name}"
    yield code(" ".join([name, *command.collect_usage_pieces(click.Context(command))]))
    yield from paragraphs
    for argument in (each for each in command.params if isinstance(each, click.Argument)):
        if (word := argument.human_readable_name.rstrip(".")) not in (command.help or ""):
            raise Undescribed(f"The help of {name} should say what {word} is")
        if default := argument.to_info_dict()["default"]:
            yield f"{word} is {code(default)} by default."
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    shared = {option.name for option in _KAFKA_OPTIONS}
    if shared <= {option.name for option in options}:
        needs_broker = next(option.required for option in options if option.name == "broker")
        options = [option for option in options if option.name not in shared]
        yield f"It takes the {link(_KAFKA)}, and `--broker` is {'required' if needs_broker else 'optional'}."
    if options:
        yield table(_COLUMNS, (_row(option, name) for option in options))


def _blocks() -> Iterator[str]:
    yield _INTRODUCTION
    summaries = (
        (link(name), _marked(sentences(each.help, name).split(". ")[0].rstrip(".")))
        for name, each in commands()
    )
    yield table(("Command", "What it does"), ((name, f"{summary}.") for name, summary in summaries))
    for name, command in commands():
        yield from _section(name, command)
    yield f"## {_KAFKA}"
    yield "These say which Kafka to use and how to log in. [Kafka](../kafka.md) has examples."
    broker, *others = (_row(option, "selector") for option in _KAFKA_OPTIONS)
    yield table(_COLUMNS, [(broker[0], "none", *broker[2:]), *others])
    yield "## Environment variables"
    yield "These variables stand for no option. Secrets are never options, because other users of a machine can read those."
    yield table(("Variable", "Meaning"), ((code(name), text) for name, text in VARIABLES.items()))
    yield _OTHER_VARIABLES
    yield "## Exit codes"
    yield table(("Code", "Meaning"), _EXIT_CODES.items())


def page() -> str:
    return document("Commands", "the help texts in streams/cli", _blocks())
