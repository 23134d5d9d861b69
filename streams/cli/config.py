"""`selector config`"""

import os
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streams.cli import options
from streams.cli.output import open_output, print_table
from streams.errors import BadInput

if TYPE_CHECKING:
    from selector.policy import Policy, Route


@click.group()
def config() -> None:
    """Write, check and convert routing policies."""


@config.command()
@click.argument("file", type=options.FILE, default="selector.yaml")
@click.option(
    "--config", "-o", "named", type=options.FILE, help="The policy file, as another way to give FILE."
)
def init(file: Path, named: Path | None) -> None:
    """Write a small working policy to FILE, for you to edit. The name - means standard output."""
    _write_new(named or file, (files("streams.cli") / "starter.yaml").read_bytes())


@config.command()
@click.argument("file", type=options.FILE, required=False)
@options.option("--config", type=options.FILE, help="The policy file, as another way to give FILE.")
@options.catalogs
def validate(file: Path | None, config: Path | None, catalogs: tuple[Path, ...]) -> None:
    """Check the policy in FILE and list its routes. If it has faults, list them all and exit with 2."""
    from streams.policy.files import PolicyReader

    if (config := file or config) is None:
        raise click.UsageError("Name the policy, as FILE or with --config.")
    policy = PolicyReader.with_catalogs(catalogs).read(config)
    routes = list(policy.all_routes())
    click.echo(
        f"{config} is valid. Models: {len(policy.models)}. Routes: {len(routes)}. Version: {policy.version}.\n"
    )
    print_table(
        ("Recipe", "Route", "Priority", "Matches", "Algorithm", "Candidates"),
        (_row(route, policy) for route in routes),
    )
    _print_signals(policy)
    if policy.unused:
        click.echo(f"Accepted but not used: {', '.join(policy.unused)}")


def _print_signals(policy: "Policy") -> None:
    from selector.config.lints import keys_by_text

    for name, recipe in policy.recipes.items():
        if recipe.learned is None:
            continue
        click.echo("Learned signals" + f" of the recipe {name}" * (name != "default") + ":")
        for method, keys in keys_by_text(recipe.learned.methods).items():
            click.echo(f"  {keys}\n    computed by {method}")
        for reason, keys in keys_by_text(recipe.learned.lacking).items():
            click.echo(f"  {keys}\n    unknown unless the request supplies it: {reason}")
        click.echo()


def _row(route: "Route", policy: "Policy") -> tuple[object, ...]:
    learned = policy.recipes[route.recipe].learned
    matches = (
        "by name"
        if route.is_only_named
        else "always"
        if route.condition is None
        else "by caller's signals"
        if learned and not route.condition.needs <= learned.computable
        else "by rules"
    )
    serves = ", ".join(candidate.label for candidate in route.candidates)
    if route.when_too_long:
        serves += f"; if too long: {', '.join(each.label for each in route.when_too_long.candidates)}"
    if route.fixed_response is not None:
        serves = "(a fixed response)"
    algorithm = route.algorithm + (" (cannot run)" if route.cannot_run else "")
    if route.ranker.is_experimental or route.algorithm in ("fusion", "workflows"):
        algorithm += " (experimental)"
    return route.recipe, route.name, route.priority, matches, algorithm, serves


@config.command()
def schema() -> None:
    """Print a JSON Schema of the policy file, for editors."""
    import json

    from selector.config.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=1))


@config.command("import")
@click.argument("file", type=options.FILE)
@options.catalogs
@click.option(
    "--output",
    "-o",
    type=options.FILE,
    default="-",
    help="The file to write, which must not exist yet. The name - means standard output.",
)
@click.option(
    "--addresses",
    "with_addresses",
    is_flag=True,
    help="Also copy each entry's address, and the name of the variable that holds its key."
    " A key itself, or a URL with a password, is replaced by a variable for you to set.",
)
def import_(file: Path, catalogs: tuple[Path, ...], output: Path, with_addresses: bool) -> None:
    """Turn a LiteLLM proxy config FILE into a policy, and name every key that is left out.

    With LiteLLM's price list as a --catalog, prices, limits and capabilities are filled in.
    """
    from selector.config.litellm import from_litellm
    from streams.policy.files import PolicyReader, faults_as_bad_input

    reader = PolicyReader.with_catalogs(catalogs)
    with faults_as_bad_input():
        document, notes = from_litellm(_proxy_config(file), reader.catalog, str(file), with_addresses)
    text = _yaml(_escaped(document))
    reader.compile(text, "the imported policy")
    for note in notes:
        click.echo(note, err=True)
    _write_new(output, text.encode())


@config.command()
@options.config_file
@click.option("--recipes", type=options.FILE, help="The file that holds the recipe.  [default: the --config]")
@click.option("--recipe", required=True, metavar="NAME", help="The name of the recipe to give models to.")
@click.option(
    "--bindings",
    type=options.FILE,
    required=True,
    help="A YAML file that maps the name of each route in the recipe to a list of models.",
)
@click.option("--name", required=True, help="The model name by which requests reach the recipe.")
@click.option("--exclude", multiple=True, metavar="DECISION", help="Leave this route of the recipe out.")
@options.catalogs
@click.option(
    "--output",
    "-o",
    type=options.FILE,
    required=True,
    help="A new file. It holds any secrets that the --config holds.",
)
def bind(
    config: Path,
    recipes: Path | None,
    recipe: str,
    bindings: Path,
    name: str,
    exclude: tuple[str, ...],
    catalogs: tuple[Path, ...],
    output: Path,
) -> None:
    """Add a recipe, which is a set of routes with no models, to a policy, and give it models."""
    from selector.config.bind import bind_recipe
    from selector.config.embedded import POLICY_KEYS
    from streams.policy.files import PolicyReader, faults_as_bad_input, read_bytes

    if str(output) == "-":
        raise click.UsageError("--output must be a file, because a policy can hold secrets.")
    reader = PolicyReader.with_catalogs(catalogs)
    for path in {config, recipes or config}:
        reader.compile(read_bytes(path), str(path))
    with faults_as_bad_input():
        ours, theirs = _typed(config, POLICY_KEYS), _typed(recipes or config, POLICY_KEYS)
        text = _yaml(bind_recipe(ours, theirs, recipe, _typed(bindings), name, exclude))
    reader.compile(text, "the bound policy")
    _write_new(output, text.encode(), mode=config.stat().st_mode & 0o666 | 0o600)


def _typed(path: Path, keys: frozenset[str] = frozenset()) -> Any:
    from selector.config.document import read_typed_yaml
    from streams.policy.files import read_bytes

    return read_typed_yaml(read_bytes(path), str(path), keys)


def _proxy_config(path: Path) -> Any:
    """With the files that it includes. As in LiteLLM, their lists are appended and their other keys replace."""
    from selector.config.embedded import PROXY_KEYS

    merged: dict[str, Any] = {}
    pending, seen = [path], {path.resolve()}
    for file in pending:  # it grows as includes are found
        if not isinstance(data := _typed(file, PROXY_KEYS), dict):
            raise BadInput(f"{file}: the file: should be a block of keys")
        names = data.pop("include", None) or []
        if not isinstance(names, list) or not all(isinstance(n, str) and n.isprintable() for n in names):
            raise BadInput(f"{file}: include: should be a list of files")
        for name in names:
            included = file.parent / name if os.path.exists(file.parent / name) else path.parent / name
            if (real := Path(os.path.realpath(included))) not in seen:
                seen.add(real)
                pending.append(included)
        for key, value in data.items():
            is_appended = isinstance(value, list) and isinstance(merged.get(key), list)
            merged[key] = merged[key] + value if is_appended else value
    return merged


def _escaped(value: Any) -> Any:
    """So that a `$` in a name is not read as a variable."""
    from selector.config.litellm.addresses import Variable

    if isinstance(value, dict):
        return {_escaped(key): _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    if isinstance(value, Variable):
        return str(value)
    return value.replace("$", "$$") if isinstance(value, str) else value


def _yaml(document: Any) -> str:
    import yaml

    return str(
        yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
    )


def _write_new(path: Path, content: bytes, mode: int = 0o666) -> None:
    if str(path) != "-" and path.exists():
        raise BadInput(f"{path} exists already, and was left as it is.")
    with open_output(path, mode) as out:
        out.write(content)
    if str(path) != "-":
        click.echo(f"Wrote {path}", err=True)
