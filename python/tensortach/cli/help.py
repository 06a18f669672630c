"""How a command's --help looks."""

from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Without typer's braces and Python types, and with each default as a sentence."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [p.metavar if p.required else f"[{p.metavar}]" for p in self._of("argument")]
        needed = [f"{p.opts[-1]} {p.metavar}" for p in self._of("option") if p.required]
        return [*arguments, *needed, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if arguments := self._of("argument"):
            with formatter.section("Arguments"):
                formatter.write_dl([(each.metavar, each.help) for each in arguments])
        with formatter.section("Options"):
            options = [*self._of("option"), self.get_help_option(ctx)]
            formatter.write_dl([_option_row(option) for option in options], col_max=24)

    def _of(self, kind: str) -> list[Any]:
        return [each for each in self.params if each.param_type_name == kind]


def _option_row(option: Any) -> tuple[str, str]:
    names = ", ".join(sorted(option.opts, key=len))
    if option.is_flag:
        return names, option.help
    default = "" if option.default in (None, "") else f" Default: {option.default}."
    return f"{names} {option.metavar}", option.help + default
