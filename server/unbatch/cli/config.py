"""Reads flags, the environment and a TOML file into a plan and the server's settings."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from unbatch.api.settings import ServerSettings, split_settings
from unbatch.engine.plan import ModelTable, Plan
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
            default=argparse.SUPPRESS,
            metavar="true|false" if switch else "VALUE",
            help=f"{field.description}{default}",
            **switch,
        )


def read_config(arguments: argparse.Namespace) -> tuple[Plan, ServerSettings]:
    """Later sources win: the file's top level, the environment, flags, then a model's own table."""
    top_level = _read_toml(arguments.config) if arguments.config else {}
    tables = _read_tables(top_level.pop("models", {}), arguments.config)
    server, models = split_settings(top_level, str(arguments.config))
    for values, settings in ((server, ServerSettings), (models, ModelSettings)):
        values |= settings.from_environment()
        values |= {name: value for name, value in vars(arguments).items() if name in settings.model_fields}
    return Plan(arguments.targets, dict(arguments.init), models, tables), ServerSettings.check(
        server, "Settings"
    )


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


def _read_tables(models: object, path: Path) -> dict[str, ModelTable]:
    if not isinstance(models, dict) or not all(isinstance(table, dict) for table in models.values()):
        raise LoadError(f"{path}: write each model as a table, [models.NAME].")
    tables = {}
    for name, table in models.items():
        source = f"{path} [models.{name}]"
        refuse_unknown(table, ["target", "init", *ModelSettings.model_fields], source)
        target, init = table.pop("target", None), table.pop("init", {})
        if not isinstance(target, str | None) or not isinstance(init, dict):
            raise LoadError(
                f'{source}: target must be text, and init a table such as {{ weights = "w.npy" }}.'
            )
        ModelSettings.check(table, source)
        if target and is_file_target(target):
            target = str(path.parent / Path(target).expanduser())
        tables[name] = ModelTable(target, init, table)
    return tables
