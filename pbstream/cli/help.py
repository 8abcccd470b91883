"""`--help` as plain text: what a verb does, its options by topic, and then its examples."""

import inspect
from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = "Examples:"


class Verb(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write(self, ctx, formatter, [])


class Program(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        verbs = [(name, (verb.help or "").split("\n")[0]) for name, verb in self.commands.items()]
        _write(self, ctx, formatter, verbs)


def _write(command: Any, context: Any, formatter: Any, verbs: list[tuple[str, str]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {"Commands": verbs, "Arguments": [], "Options": []}
    usage = ["COMMAND"] if verbs else []
    for parameter in command.get_params(context):
        if parameter.param_type_name == "argument":
            usage.append(parameter.metavar)
            sections["Arguments"].append((parameter.metavar, parameter.help))
            continue
        if parameter.hidden:
            continue
        flags = ", ".join(sorted(parameter.opts, key=lambda flag: flag.startswith("--")))
        topic = getattr(parameter, "rich_help_panel", None) or "Options"
        term = flags if parameter.is_flag else f"{flags} {parameter.metavar}"
        sections.setdefault(topic, []).append((term, parameter.help))
    description, _, examples = inspect.cleandoc(command.help).partition(EXAMPLES)
    formatter.write_usage(context.command_path, " ".join([*usage, "[OPTIONS]"]))
    formatter.write_paragraph()
    formatter.write_text(description.strip())
    for topic, rows in sections.items():
        if rows:
            with formatter.section(topic):
                formatter.write_dl(rows, col_max=26)
    formatter.write(f"\n{EXAMPLES}{examples}\n")
