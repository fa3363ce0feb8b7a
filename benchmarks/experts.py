"""Check and time Ridgeline's mixture of experts and, where they can be imported, vLLM's and Humming's.

Exit status: 0 done; 1 Ridgeline failed or was wrong; 2 bad input; 3 no GPU.
"""

import argparse
import sys

from harness.command import Command
from harness.fp8_workloads import read_mixtures
from harness.results import Results


def _measure(command: Command, arguments: argparse.Namespace) -> Results:
    mixtures = command.select(read_mixtures(arguments.table))
    results = command.start()

    from harness.contest import hold_contest
    from harness.experts_contestants import entrants, peers

    others = {} if arguments.no_peers else peers()
    results.peers = list(others)
    for mixture in mixtures:
        command.record(results, hold_contest(mixture, entrants(mixture, others), arguments.peak_tflops))
    return results


if __name__ == "__main__":
    sys.exit(Command("experts", "Mixture of experts", __doc__).run(_measure))
