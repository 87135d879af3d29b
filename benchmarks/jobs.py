"""The jobs of `python -m benchmarks`. Each has one block, of the same name, in some page of the docs."""

from typing import NamedTuple


class Job(NamedTuple):
    """`command` is a module of this package and its arguments, where {output} is the folder of finished runs.

    `minutes` is a rough duration. A job has one thread, or `all_cores`. One that is `by_name` is left out of the
    default run, because it is long, measures only accuracy, or downloads a model.
    """

    command: str
    minutes: float
    all_cores: bool = False
    by_name: bool = False


JOBS = {
    "exact": Job("exact", 0.5, all_cores=True),
    "many": Job("many", 2, all_cores=True),
    "tails": Job("tails --output {output}", 1, all_cores=True),
    "moments": Job("moments", 0.5, all_cores=True),
    "resnet_auto": Job("resnet_auto", 6, all_cores=True),
    "histograms": Job("histograms", 0.5),
    "reliability": Job("reliability", 4),
    "bounds": Job("bounds", 2),
    "budget_rows": Job("sensitivity rows", 1.5),
    "architectures": Job("architectures", 3),
    "tables_speed": Job("tables speed", 4),
    "tables_scale": Job("tables scale", 1),
    "tables_start": Job("tables start", 0.5),
    "resnet_ptpe": Job("resnet_ptpe --output {output}", 11),
    "race": Job("race --output {output} --images docs/images", 7),
    "default_fit": Job("default_fit", 1),
    "tables_million": Job("tables million", 10, all_cores=True, by_name=True),
    "resnet18": Job("resnet18", 4, all_cores=True, by_name=True),
    "pretrained": Job("pretrained", 3, all_cores=True, by_name=True),
    "coverage": Job("coverage", 4, all_cores=True, by_name=True),
    "salib": Job("sensitivity salib", 3, by_name=True),
    "missing": Job("missing", 10, by_name=True),
    "plt_table": Job("plt_table --output {output}", 25, by_name=True),
    "resnet_orders": Job(
        "resnet_ptpe --network relu --method ptpe1 ptpe2 --output {output}", 6, by_name=True
    ),
    "deep_resnets": Job("deep_resnets --output {output}", 10, by_name=True),
    "noise_training": Job("noise_training --output {output}", 4, by_name=True),
    "uci": Job("uci --output {output}", 20, by_name=True),
    "wine": Job("wine --output {output}", 2, by_name=True),
    "mnist": Job("mnist --output {output}", 8, by_name=True),
    "vae": Job("vae --output {output}", 90, by_name=True),
}
