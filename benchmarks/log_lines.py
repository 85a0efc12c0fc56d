"""`logs` beside Drain3: accuracy on Loghub's labelled samples, and speed on a large file made from them."""

import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from timing import NEARKIN, make_script_command, measure_command, print_header, print_row, run_command

SYSTEMS = ["Android", "BGL", "HDFS", "Linux", "OpenStack", "Proxifier", "Spark", "Zookeeper"]
LINE_COUNT = 5_000_000


def cluster_with_drain(lines) -> list[int]:
    """Return Drain3's cluster id for each of `lines`, with digits masked."""
    from drain3 import TemplateMiner
    from drain3.masking import MaskingInstruction
    from drain3.template_miner_config import TemplateMinerConfig

    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(r"\d+", "*")]
    miner = TemplateMiner(config=config)
    return [miner.add_log_message(line)["cluster_id"] for line in lines]


def compute_grouping_accuracy(events: pd.Series, labels) -> float:
    """Return the fraction of lines whose cluster has exactly the lines of their event."""
    frame = pd.DataFrame({"event": events, "label": labels})
    is_event_unsplit = frame.groupby("event").label.transform("nunique") == 1
    return (is_event_unsplit & (frame.groupby("label").event.transform("nunique") == 1)).mean()


def write_mixed_log(path: Path, data_directory: Path) -> None:
    """Write `LINE_COUNT` random lines of all `SYSTEMS` to `path`, each with a random permutation of the digits."""
    rng = random.Random(0)
    lines = []
    for system in SYSTEMS:
        lines += (data_directory / "loghub" / f"{system}_2k.log").read_text().splitlines()
    digit_permutations = [str.maketrans("0123456789", "".join(rng.sample("0123456789", 10))) for _ in range(10_000)]
    with path.open("w") as file:
        file.writelines(rng.choice(lines).translate(rng.choice(digit_permutations)) + "\n" for _ in range(LINE_COUNT))


def benchmark_logs(work_directory: Path, data_directory: Path) -> None:
    """Print the grouping accuracy and the speed of nearkin and Drain3."""
    import nearkin as nk

    print_header("Grouping accuracy", *SYSTEMS, "Mean")
    tables = [pd.read_csv(data_directory / "loghub" / f"{system}_2k.log_structured.csv") for system in SYSTEMS]
    raw_lines = [(data_directory / "loghub" / f"{system}_2k.log").read_text().splitlines() for system in SYSTEMS]
    for input_name, inputs in (("messages", [table.Content for table in tables]), ("raw lines", raw_lines)):
        for name, cluster_lines in (
            ("nearkin", lambda lines: nk.cluster_logs(lines).labels),
            ("Drain3", cluster_with_drain),
        ):
            accuracies = [
                compute_grouping_accuracy(table.EventId, cluster_lines(lines))
                for table, lines in zip(tables, inputs, strict=True)
            ]
            print_row(
                f"{name}, {input_name}", *(f"{accuracy:.2f}" for accuracy in accuracies), f"{np.mean(accuracies):.3f}"
            )
    source = work_directory / "mixed.log"
    if not source.exists():
        write_mixed_log(source, data_directory)
    nearkin_timing = measure_command(NEARKIN, "logs", source, "-o", work_directory / "output.parquet")
    peer_timing = run_command([*make_script_command("log_lines.py"), source], {})
    print_header(f"5M raw lines, {source.stat().st_size / 1e6:.0f} MB", "Time", "Peak memory", "Against nearkin")
    for name, timing in (("`nearkin logs -o`", nearkin_timing), ("Drain3, which writes nothing", peer_timing)):
        print_row(name, *timing.cells, f"{timing.seconds / nearkin_timing.seconds:.1f}x")


if __name__ == "__main__":
    cluster_with_drain(Path(sys.argv[1]).open())  # noqa: SIM115
