"""`selector config import` and `bind`, on files as people keep them."""

import re
from textwrap import indent

import pytest
import yaml
from click.testing import CliRunner

from harness.builders import ROOT
from selector import load_policy
from streams.cli import cli

ENTRY = "model_list: [{{model_name: {0}, litellm_params: {{model: openai/{0}}}}}]\n"


def config(*arguments):
    result = CliRunner().invoke(cli, ["config", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_the_manuals_example():
    page, result = (
        (ROOT / "docs/import.md").read_text(),
        config("import", ROOT / "examples/litellm-proxy.yaml"),
    )
    route, *policies = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert yaml.safe_load(result.stdout)["routing"]["decisions"][:1] == yaml.safe_load(route)
    assert [load_policy(each).warnings for each in policies] == [(), ()]
    assert f"```\n{result.stderr}```" in page


def imported(folder, *entries, flags=("--addresses",)):
    models = [{"model_name": "c$t", "litellm_params": {"model": "openai/m"} | each} for each in entries]
    (folder / "proxy.yaml").write_text(yaml.safe_dump({"model_list": models}))
    return config("import", folder / "proxy.yaml", *flags)


def test_addresses_and_the_names_of_keys_reach_the_calls_and_not_the_version(tmp_path):
    entries = (
        {"api_base": "os.environ/URL", "api_key": "os.environ/my_key"},
        {
            "model": "azure/m",
            "api_base": "https://east.test/",
            "api_version": "2024-10-21",
            "api_key": "SECRET",
        },
        {"base_url": "http://[::1]:8000/v1", "api_key": "SECRET"},
        {"model": "hosted_vllm/m"},
    )
    result, bare = imported(tmp_path, *entries), imported(tmp_path, *entries, flags=())
    policy = load_policy(
        result.stdout, environ={"URL": "http://a.test", "my_key": "k1", "IMPORTED_API_KEY_1": "k2"}
    )
    *addresses, missing = (spec.address for spec in policy.models["c$t"].deployments)
    assert [(each.url("/embeddings"), *each.headers.values()) for each in addresses] == [
        ("http://a.test/v1/embeddings", "Bearer k1"),
        ("https://east.test/openai/deployments/m/embeddings?api-version=2024-10-21", "k2"),
        ("http://[::1]:8000/v1/embeddings", "Bearer k2"),
    ]
    assert missing is None and "has no api_base" in result.stderr and "Left out" not in result.stderr
    assert (policy.version, policy.unused) == (load_policy(bare.stdout).version, ())
    assert not re.search("east|URL|my_key", bare.stdout) and "add --addresses" in bare.stderr


@pytest.mark.parametrize(
    "entry",
    [
        {"api_key": "SECRET"},
        {"api_key": "os.environ/sk-SECRET"},
        {"api_key": "os.environ/gsk_SECRET81b52c9"},
        {"api_key": ["SECRET"]},
        {"api_base": "https://me:SECRET@a.test"},
        {"api_base": "https://SECRET@a.test"},
        {"api_base": "https://me:123/SECRET@a.test"},
        {"api_base": "me:SECRET@a.test"},
        {"api_base": "https://a.test/v1?key=SECRET"},
        {"api_base": "https://a.test/v1?api-version=v1&key=SECRET"},
        {"api_base": "https://a.test/#SECRET"},
        {"api_base": "https://a.test/sk-SECRET/v1"},
    ],
    ids=str,
)
def test_what_may_be_a_secret_becomes_a_variable_without_which_nothing_is_called(tmp_path, entry):
    result = imported(tmp_path, entry)
    assert "SECRET" not in result.stdout + result.stderr
    (variable,) = re.findall(r"Put it in the variable (\w+)", result.stderr)
    for environ in ({}, {variable: "http://a.test"}):
        (spec,) = (
            load_policy(result.stdout, environ=environ | {"OPENAI_API_KEY": "k"}).models["c$t"].deployments
        )
        assert bool(spec.address) == bool(environ)


def test_validate_calls_only_those_keys_unused_that_nothing_reads(tmp_path):
    backend = {
        "endpoint": "a.test",
        "protocol": "https",
        "api_key_env": "KEY",
        "chat_path": "/c",
        "auth": "x",
    }
    policy = {
        "providers": {"models": [{"name": "A", "backend_refs": [backend]}]},
        "tenants": [{"name": "t", "api_key_env": "T", "description": "x"}],
    }
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(policy))
    assert config("validate", tmp_path / "p.yaml").stdout.endswith(
        "Accepted but not used: providers.models.backend_refs.auth, tenants.description\n"
    )


def test_a_proxy_in_helm_values_with_includes_that_include_each_other(tmp_path):
    (tmp_path / "more").mkdir()
    values = "proxy_config:\n" + indent(ENTRY.format("a") + "include: [more/b.yaml]\n", "  ")
    (tmp_path / "values.yaml").write_text(values)
    (tmp_path / "more/b.yaml").write_text(ENTRY.format("b") + "include: [c.yaml, ../values.yaml]")
    (tmp_path / "more/c.yaml").write_text(ENTRY.format("c") + "include: [b.yaml]")
    config("import", tmp_path / "values.yaml", "-o", tmp_path / "out.yaml")
    assert re.findall(r"default +(\w) +0 +by name", config("validate", tmp_path / "out.yaml").stdout) == [
        *"abc"
    ]


def test_binding_a_recipe_from_a_config_map(tmp_path):
    policy = "providers: {models: [{name: A}]}\nrecipes: [{name: r, routing: {decisions: [{name: d}]}}]\n"
    (tmp_path / "map.yaml").write_text("kind: ConfigMap\ndata:\n  config.yaml: |\n" + indent(policy, "    "))
    (tmp_path / "b.yaml").write_text("d: [A]")
    files = "--config", tmp_path / "map.yaml", "--bindings", tmp_path / "b.yaml", "-o", tmp_path / "out.yaml"
    config("bind", *files, "--recipe", "r", "--name", "n")
    assert re.search(r"r +d +0 +always +static +A", config("validate", tmp_path / "out.yaml").stdout)
