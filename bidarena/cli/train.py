"""`bidarena train NAME`."""

import argparse
from typing import Any, Literal

from bidarena.cli.output import print_choices, print_json, redirect_prints, show_progress

_JSON_KEYS = ("trained_for", "validated_on", "step", "validation", "seconds")
_EXAMPLE = "bidarena train {} --preset smoke --out runs/first"


def train_learner(arguments: list[str]) -> None:
    """Train a learned agent or mechanism."""
    from bidarena.cli.parsing import CommandParser
    from bidarena.training import recipes
    from bidarena.training.recipe import MARKET_OPTIONS

    name, *arguments = arguments or ["--help"]
    if name in ("-h", "--help"):
        entries = recipes.list_trainable_entries()
        summaries = {name: entry.get_description() for name, entry in entries.items()}
        description = str(train_learner.__doc__)
        return print_choices("bidarena train NAME", description, summaries, _EXAMPLE.format("bc"))
    # The hyperparameters depend on the learner, and their defaults on the preset and the market.
    # So a first parser reads those options, and the full parser is built from the result.
    entry, program = recipes.get_trainable_entry(name), f"bidarena train {name}"
    preset_parser = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    preset_parser.add_argument("--preset", nargs="?", default="default")
    for option in (*MARKET_OPTIONS, "start"):
        preset_parser.add_argument(f"--{option}", nargs="?")
    namespace = preset_parser.parse_known_args(arguments)[0]
    defaults = recipes.get_default_settings(entry, namespace.preset, vars(namespace))
    parser = CommandParser(program, _run_training)
    parser.description = f"Train {name}. {entry.get_description()}"
    parser.epilog = f"example:\n  {_EXAMPLE.format(name)}"
    parser.add_hyperparameters(defaults)
    _run_training(**parser.bind_arguments(arguments).kwargs, name=name)


def _run_training(
    *,
    scenario: str | None = None,
    agents: tuple[str, ...] | None = None,
    mechanism: str | None = None,
    data: str | None = None,
    periods: tuple[int, ...] | None = None,
    preset: Literal["smoke", "default", "paper"] = "default",
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    seed: int = 0,
    out: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    json: bool = False,
    **options: Any,
) -> None:
    """Train the learner `options["name"]`. The other `options` are its hyperparameters.

    Args:
        scenario: The market to train in, as a name from `bidarena list` or a TOML file. The default
            is the dataset's scenario or sparse for an agent, and search for a mechanism.
        agents: The opponents, which are also the behavior policies of generated data. The default
            is house for opponents, and a mix of rule-based agents for data. For a mechanism, these
            are the bidders in training, and without them the bids are noisy true values.
        mechanism: The auction rule, as a name or file.py:Name. The default is the dataset's
            mechanism, or gsp.
        data: The directory of a generated or imported dataset. By default, a dataset is generated.
        periods: Use only the days of an imported --data that have these period numbers.
        preset: The initial set of hyperparameters. The smoke preset trains in seconds, and paper
            has the paper's sizes. The default is the preset of the pretrained weights.
        device: The torch device to train on. auto selects only a device on which bidarena has been
            tested.
        seed: The random seed of the initial weights, the batches and the training days.
        out: The directory of the run, or a .safetensors file. The default is runs/NAME-SCENARIO.
        resume: Continue the unfinished run in the --out directory.
        overwrite: Delete the run at --out, and start again.
        json: Print the result as a JSON array with one row.
    """
    options |= {key: value for key, value in locals().items() if key not in ("options", "json")}
    from bidarena.mechanisms import LearnedMechanismEntry
    from bidarena.training import recipes
    from bidarena.training.run import train

    entry = recipes.get_trainable_entry(name := options.pop("name"))
    with redirect_prints():
        run = train(name, **options, progress=show_progress)
    header = run.about
    if json:
        role = "mechanism" if isinstance(entry, LearnedMechanismEntry) else "agent"
        metadata = {key: header[key] for key in _JSON_KEYS}
        return print_json([{role: name, "path": str(run.path), **metadata}])
    print(
        f"Wrote {run.path}, from step {header['step']:,} of {header['settings']['steps']:,}. Its "
        f"{recipes.load_recipe(entry).validation_metric} is {header['validation']:,.4g} on "
        f"validation days of {header['validated_on']}."
    )
