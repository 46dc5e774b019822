"""Reads flags, the environment and a TOML file into a plan and the server's settings."""

import argparse
import contextlib
import math
import tomllib
from pathlib import Path
from typing import Any

from unbatch.api.settings import ServerSettings, split_settings
from unbatch.engine.plans.folders import is_folder_target
from unbatch.engine.plans.places import ModelTable
from unbatch.engine.plans.plan import Plan
from unbatch.engine.plans.versions import join_address, version_number
from unbatch.models.errors import LoadError
from unbatch.models.settings import ModelSettings, Settings, refuse_unknown
from unbatch.models.targets import is_file_target


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="A TOML file of settings and models.")
    parser.add_argument(
        "--init",
        action="append",
        default=[],
        type=_name_and_value,
        metavar="NAME=VALUE",
        help="An argument for a model's __init__. Repeat it for more.",
    )
    add_setting_flags(parser, "model settings", ModelSettings)


def add_setting_flags(parser: argparse.ArgumentParser, title: str, settings: type[Settings]) -> None:
    group = parser.add_argument_group(title)
    for name, field in settings.model_fields.items():
        default = (
            ""
            if field.default in (None, ()) and field.default is not False
            else f" Default: {field.default}."
        )
        switch: dict[str, Any] = {"nargs": "?", "const": "true"} if field.annotation is bool else {}
        group.add_argument(
            f"--{name.replace('_', '-')}",
            action="append" if name == "pad" else "store",
            default=argparse.SUPPRESS,
            metavar="true|false" if switch else "VALUE",
            help=f"{field.description}{default}",
            **switch,
        )


def read_config(arguments: argparse.Namespace) -> tuple[Plan, ServerSettings]:
    """Later sources win: the file's top level, the environment, flags, then a model's own table."""
    top_level = _read_toml(arguments.config) if arguments.config else {}
    tables, shares = _read_tables(top_level.pop("models", {}), arguments.config)
    server, models = split_settings(top_level, str(arguments.config))
    for values, settings in ((server, ServerSettings), (models, ModelSettings)):
        values |= settings.from_environment()
        values |= {name: value for name, value in vars(arguments).items() if name in settings.model_fields}
    plan = Plan(
        arguments.targets,
        dict(arguments.init),
        models,
        tables,
        shares=shares,
        read_again=lambda: read_config(arguments)[0],
    )
    return plan, ServerSettings.check(server, "Settings")


def _name_and_value(text: str) -> tuple[str, str]:
    name, has_equals, value = text.partition("=")
    if not has_equals:
        raise argparse.ArgumentTypeError(f"write it as NAME=VALUE, not {text!r}")
    return name, value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise LoadError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LoadError(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise LoadError(f"{path} is not valid TOML: {error}.") from None


def _read_tables(models: Any, path: Path) -> tuple[dict[str, ModelTable], dict[str, float]]:
    """The tables of models and of versions, and the shares that are stated, both by address."""
    tables, shares = {}, {}
    for name, table in _named_tables(models, f"{path}: write each model as a table, [models.NAME].").items():
        source, form = f"{path} [models.{name}]", f"[models.{name}.versions.NUMBER]"
        versions = _named_tables(
            table.pop("versions", {}), f"{source}: write each version as a table, {form}."
        )
        if "share" in table:
            raise LoadError(f"{source}: share belongs to a version, in {form}.")
        tables[name] = _read_table(table, source, path, other_key="versions")
        for key, own in versions.items():
            source, version = f"{path} [models.{name}.versions.{key}]", version_number(key)
            if not version or any(map(str.isdigit, own)):  # TOML reads versions.1.5 as a table in a table
                raise LoadError(f"{source}: a version is a whole number, such as 2.")
            if (address := join_address(name, version)) in {*tables, *models}:
                raise LoadError(f"{source}: another table is for {address} too.")
            if "share" in own:
                shares[address] = _checked_share(own.pop("share"), source)
            tables[address] = _read_table(own, source, path, other_key="share", version=version)
    return tables, shares


def _named_tables(value: object, advice: str) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
        raise LoadError(advice)
    return value


def _read_table(
    table: dict[str, Any], source: str, path: Path, other_key: str, version: str = ""
) -> ModelTable:
    refuse_unknown(table, ["target", "init", other_key, *ModelSettings.model_fields], source)
    target, init = table.pop("target", None), table.pop("init", {})
    if not isinstance(target, str | None) or not isinstance(init, dict):
        raise LoadError(f'{source}: target must be text, and init a table such as {{ weights = "w.npy" }}.')
    ModelSettings.check(table, source)
    if target:
        beside = path.parent / Path(target).expanduser()
        target = str(beside) if is_file_target(target) or is_folder_target(beside) else target
    return ModelTable(target, init, table, version)


def _checked_share(share: object, source: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(str(share))) < math.inf:
            return number
    raise LoadError(f"{source}: share is {share!r}, but must be a number from 0 up, such as 9 or 0.1.")
