"""The `auditor` command. Each subcommand imports heavy libraries itself, so errors come quickly."""

import io
import sys

import typer

from auditor import __version__
from auditor.cli import (
    audits,
    explanations,
    file_formats,
    fixes,
    layers,
    packs,
    purge,
    reviews,
    waivers,
)
from auditor.cli.console import print_error
from auditor.errors import InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Audit a model for bias.\n\nExit status: 0 clear, 1 a bug, 2 bad input, "
    "3 flagged, 4 inconclusive, 5 failed verification or overdue review.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # markup would hide the [sections] of a config
)
for command in (
    audits.demo,
    audits.run,
    audits.render,
    explanations.explain,
    fixes.fix,
    *reviews.COMMANDS,
    waivers.accept,
    file_formats.init,
    layers.layers,
    file_formats.schema,
    purge.purge,
):
    app.command()(command)
app.add_typer(packs.app, name="packs")


@app.callback(invoke_without_command=True)
def options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"concept-auditor {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line, and turn expected errors into a message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may be unable to print a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="auditor")
    except (InputError, OSError) as error:  # OSError: a full disk, or no permission
        print_error(str(error))
        sys.exit(BAD_INPUT)
