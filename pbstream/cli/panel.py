"""How options are declared: each is the default of a parameter, whose name gives its flag."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import typer


class Panel(NamedTuple):
    """A section of `--help`. Among an option's `flags`, a long one replaces that of its name."""

    title: str

    def option(
        self, metavar: str | None, help: str, *flags: str, default: Any = None, **more: Any
    ) -> Any:
        return typer.Option(
            default, *flags, metavar=metavar, help=help, rich_help_panel=self.title, **more
        )

    def flag(self, help: str) -> Any:
        return self.option(None, help, default=False)

    def number(self, help: str, *flags: str, least: int = 0, default: int | None = None) -> Any:
        def checked(value: int | None) -> int | None:
            if value is not None and value < least:
                raise typer.BadParameter(f"it must be {least} or more")
            return value

        return self.option("N", help, *flags, default=default, callback=checked)

    def choice(self, among: Iterable[str], help: str, *flags: str) -> Any:
        """One of some words, in any letter case. `{}` in the help stands for them."""
        words = list(among)

        def checked(value: str | None) -> str | None:
            if value is None:
                return None
            if (word := value.lower() or "none") not in words:
                raise typer.BadParameter(f"{value!r} is not one of {', '.join(words)}")
            return word

        def completed(incomplete: str) -> list[str]:
            return [word for word in words if word.startswith(incomplete)]

        help = help.format(", ".join(words))
        return self.option("NAME", help, *flags, callback=checked, autocompletion=completed)

    def json_object(self, help: str) -> Any:
        def parsed(text: str) -> dict[str, Any]:
            with suppress(ValueError):
                if isinstance(value := json.loads(text), dict):
                    return value
            raise typer.BadParameter("it must be a JSON object")  # the text may hold a secret

        return self.option("JSON", help, parser=parsed)


GENERAL, CHOOSING, TYPE = Panel("Options"), Panel("Choosing"), Panel("Message type")
INPUT, OUTPUT, DAMAGE = Panel("Input"), Panel("Output"), Panel("Damage")
CHANGING, RESHAPING, RUNNING = Panel("Changing"), Panel("Reshaping"), Panel("Running")
