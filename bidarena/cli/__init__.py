"""The `bidarena` command. Its modules import the simulator only when a command runs."""

import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from bidarena import __version__
from bidarena.cli.benchmark import benchmark, leaderboard
from bidarena.cli.compare import compare
from bidarena.cli.dataset import export_trajectories, generate_trajectories, import_files
from bidarena.cli.evaluate import evaluate
from bidarena.cli.listing import list_names
from bidarena.cli.output import print_choices
from bidarena.cli.plans import ablate, plan
from bidarena.cli.run import run_simulation
from bidarena.cli.speed import measure_speed
from bidarena.cli.tournament import run_tournament
from bidarena.cli.train import train_learner
from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_choice

type Commands = dict[str, Callable[..., object]]


def run_dataset_command(arguments: list[str]) -> None:
    """Generate, import or export trajectories and logs."""
    description, example = str(run_dataset_command.__doc__), "generate --days 5 --out data"
    _run_command("bidarena dataset", description, example, DATASET_COMMANDS, arguments)


# A command's signature defines its options, and its docstring is its help text.
DATASET_COMMANDS: Commands = {
    "generate": generate_trajectories,
    "import": import_files,
    "export": export_trajectories,
}
COMMANDS: Commands = {
    "run": run_simulation,
    "evaluate": evaluate,
    "benchmark": benchmark,
    "compare": compare,
    "tournament": run_tournament,
    "leaderboard": leaderboard,
    "dataset": run_dataset_command,
    "train": train_learner,
    "plan": plan,
    "ablate": ablate,
    "list": list_names,
    "speed": measure_speed,
}
_SELF_PARSING_COMMANDS = (run_dataset_command, train_learner)  # These take unparsed arguments.


class _Terminated(BaseException):
    """The process received SIGTERM. Unlike `SystemExit`, it is never attributed to user code."""


def _raise_terminated(*_: object) -> NoReturn:
    raise _Terminated


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, or in `sys.argv`. Invalid input exits with status 2."""
    if arguments is None:  # SIGTERM must unwind the stack, so that partial files are deleted.
        signal.signal(signal.SIGTERM, _raise_terminated)
        os.environ["PYTHONIOENCODING"] = f"{sys.stderr.encoding}:backslashreplace"  # For workers.
    for stream in (sys.stdout, sys.stderr):  # Escape characters that the encoding lacks.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        return print(__version__)
    try:
        description, example = "A fast simulator of online ad auctions.", "run --scenario tiny"
        _run_command("bidarena", description, example, COMMANDS, arguments)
        sys.stdout.flush()
    except BidarenaError as error:
        print(f"bidarena: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except _Terminated:
        sys.exit(143)
    except BrokenPipeError:  # The reading process closed the pipe, as `| head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _run_command(
    program: str, description: str, example: str, commands: Commands, arguments: list[str]
) -> None:
    """Run the entry of `commands` that `arguments[0]` names, or list the entries."""
    name, *arguments = arguments or ["--help"]
    if name in ("-h", "--help"):
        summaries = {key: str(value.__doc__).partition("\n")[0] for key, value in commands.items()}
        return print_choices(f"{program} COMMAND", description, summaries, f"{program} {example}")
    command = commands[check_choice("command", name, commands)]
    arguments = [_normalize_option(argument) for argument in arguments]
    options = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    if repeated := next((option for option in options if options.count(option) > 1), None):
        raise BidarenaError(f"{repeated} is repeated. Pass it once, with space-separated values.")
    if command in _SELF_PARSING_COMMANDS:
        command(arguments)
    else:
        from bidarena.cli.parsing import CommandParser

        bound_arguments = CommandParser(f"{program} {name}", command).bind_arguments(arguments)
        command(*bound_arguments.args, **bound_arguments.kwargs)


def _normalize_option(argument: str) -> str:
    """Convert an option such as `--budget_scale` to `--budget-scale`."""
    option, separator, value = argument.partition("=")
    return option.replace("_", "-") + separator + value if option.startswith("--") else argument
