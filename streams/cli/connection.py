"""The options that say which Kafka to use and how to prove who we are."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.options import option

_EXISTING = click.Path(exists=True, dir_okay=False, path_type=Path)
_MECHANISMS = click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], case_sensitive=False)
_OPTIONS = [
    options.topic_prefix,
    option("--tls", is_flag=True, help="Connect to Kafka over TLS. Any other --tls option implies this one."),
    option(
        "--tls-ca", type=_EXISTING, help="Trust the PEM certificates in this file, in place of the system's."
    ),
    option(
        "--tls-cert",
        type=_EXISTING,
        help="The PEM certificate that this client shows to Kafka, for mutual TLS.",
    ),
    option(
        "--tls-key",
        type=_EXISTING,
        help="The private key of --tls-cert. Its passphrase, if it has one, goes in SELECTOR_TLS_KEY_PASSWORD.",
    ),
    option("--sasl-mechanism", type=_MECHANISMS, help="Log in to Kafka with this SASL mechanism."),
    option("--sasl-username", help="The SASL user name. With --sasl-token-url it is the client id."),
    option(
        "--sasl-password-file",
        type=_EXISTING,
        help="A file that holds the SASL password. You can set SELECTOR_SASL_PASSWORD instead.",
    ),
    option(
        "--sasl-token-file",
        type=_EXISTING,
        help="For OAUTHBEARER, a file that holds the token. It is read again for each connection.",
    ),
    option(
        "--sasl-token-url",
        metavar="URL",
        help="For OAUTHBEARER, an OIDC endpoint that gives tokens. The user name and password are sent as client credentials.",
    ),
    option("--sasl-token-scope", metavar="SCOPE", help="The OAuth scope to request from --sasl-token-url."),
    option(
        "--sasl-token-function",
        metavar="MODULE:FUNCTION",
        help="For OAUTHBEARER, a Python function that returns the token.",
    ),
    option(
        "--sasl-aws-region",
        metavar="REGION",
        help="For OAUTHBEARER, sign in with IAM to Amazon MSK in this region.",
    ),
    option(
        "--sasl-extension",
        multiple=True,
        metavar="KEY=VALUE",
        help="For OAUTHBEARER, a SASL extension to send with the token.",
    ),
    option(
        "--kafka-property",
        multiple=True,
        metavar="KEY=VALUE",
        help="Set a property of the Kafka client, such as request.timeout.ms=60000.",
    ),
]
_TOKEN_SOURCES = ("token_file", "token_url", "token_function", "aws_region")

partitioner = option(
    "--partitioner",
    type=click.Choice(["crc32", "murmur2"]),
    default="crc32",
    help="How a record's key chooses its partition: crc32 as in librdkafka, or murmur2 as in the Java client.",
)


def with_cluster(command: Callable[..., None], required: bool = True) -> Callable[..., None]:
    """Adds the options, and hands the command one `cluster` in their place."""

    @functools.wraps(command)
    def wrapper(broker: str | None, topic_prefix: str, **values: Any) -> None:
        from streams.kafka import properties
        from streams.kafka.cluster import Cluster

        context = _tls(*(values.pop(name) for name in ("tls", "tls_ca", "tls_cert", "tls_key")))
        login = {
            name.removeprefix("sasl_"): values.pop(name) for name in list(values) if name.startswith("sasl_")
        }
        sasl = _sasl(login)
        try:
            chosen = properties.parse(_pairs("--kafka-property", values.pop("kafka_property")))
        except ValueError as problem:
            raise click.UsageError(str(problem)) from None
        protocol = ("SASL_" if sasl else "") + ("SSL" if context else "PLAINTEXT")
        security = {"security_protocol": protocol, "ssl_context": context, **sasl}
        cluster = Cluster(broker, topic_prefix, security=security, properties=chosen) if broker else None
        command(cluster=cluster, **values)

    broker = option(
        "--broker",
        type=options.brokers,
        required=required,
        metavar="HOST:PORT",
        help="The address of a Kafka broker. Put commas between several.",
    )
    return functools.reduce(lambda function, add: add(function), reversed([broker, *_OPTIONS]), wrapper)


with_optional_cluster = functools.partial(with_cluster, required=False)


def _tls(wanted: bool, authority: Path | None, certificate: Path | None, key: Path | None) -> object:
    import ssl

    if key and not certificate:
        raise click.UsageError("--tls-key needs --tls-cert.")
    if not (wanted or authority or certificate):
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key, os.environ.get("SELECTOR_TLS_KEY_PASSWORD", ""))
    except OSError as error:
        raise click.UsageError(f"The TLS files cannot be used: {error.strerror}") from None
    return context


def _pairs(flag: str, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.UsageError(f"{flag} takes KEY=VALUE.")
    return dict(pair.partition("=")[::2] for pair in given)


def _sasl(login: dict[str, Any]) -> dict[str, Any]:
    mechanism, username, password_file = login["mechanism"], login["username"], login["password_file"]
    if mechanism == "OAUTHBEARER" or any(
        login[name] for name in (*_TOKEN_SOURCES, "token_scope", "extension")
    ):
        return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": _token_provider(login)}
    if not (mechanism or username or password_file):
        return {}
    password = secret("SELECTOR_SASL_PASSWORD", password_file)
    if not (mechanism and username and password):
        raise click.UsageError(
            "SASL needs --sasl-mechanism, --sasl-username, and --sasl-password-file or SELECTOR_SASL_PASSWORD."
        )
    return {"sasl_mechanism": mechanism, "sasl_plain_username": username, "sasl_plain_password": password}


def _token_provider(login: dict[str, Any]) -> object:
    from streams.kafka import tokens

    if login["mechanism"] not in (None, "OAUTHBEARER"):
        raise click.UsageError(f"Tokens are for OAUTHBEARER, not for {login['mechanism']}.")
    if sum(bool(login[name]) for name in _TOKEN_SOURCES) != 1:
        flags = ", ".join(f"--sasl-{name.replace('_', '-')}" for name in _TOKEN_SOURCES)
        raise click.UsageError(f"OAUTHBEARER needs exactly one of {flags}.")
    extensions = _pairs("--sasl-extension", login["extension"])
    if not all(re.fullmatch(r"(?!auth=)[A-Za-z]+=[ -~]+", f"{k}={v}") for k, v in extensions.items()):
        raise click.UsageError("--sasl-extension takes a key of letters other than auth, and an ASCII value.")
    if login["token_url"]:
        if not (login["username"] and (password := secret("SELECTOR_SASL_PASSWORD", login["password_file"]))):
            raise click.UsageError(
                "--sasl-token-url needs --sasl-username, and --sasl-password-file or SELECTOR_SASL_PASSWORD."
            )
        source = tokens.from_oidc(login["token_url"], login["username"], password, login["token_scope"])
    elif login["token_file"]:
        source = tokens.from_file(login["token_file"])
    elif login["token_function"]:
        source = tokens.from_function(login["token_function"])
    else:
        source = tokens.from_aws(login["aws_region"])
    return tokens.TokenProvider(source, extensions)


def secret(variable: str, file: Path | None) -> str | None:
    """Never a flag: the process list would show it."""
    if file is None:
        return os.environ.get(variable)
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError):
        raise click.UsageError(f"Cannot read {file} as UTF-8 text.") from None
