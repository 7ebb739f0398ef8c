"""Times every feature on a small and a ten times larger simulated input, and prints a Markdown table.

python benchmarks/features.py [--no-peers] [NAME ...]

Each input is made in one process and timed in another, on one thread. The peers need R with lcmm, OpenMx and
lme4. ``feature_cases.py`` has the names.
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}

import growthmix as gm
from feature_cases import FEATURES

PEER_STARTS = {"lcmm": 100, "OpenMx": 10, "lme4": 1}
PEER_SECONDS, PEER_RATIO = 8, 300  # a peer times out when it exceeds both limits
MAX_TIMED_STARTS = 5


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def get_resource_usage():
    """CPU seconds and peak megabytes of this process and its children."""
    process, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = max(process.ru_maxrss, children.ru_maxrss) / (1 << (20 if sys.platform == "darwin" else 10))
    return time.process_time() + children.ru_utime + children.ru_stime, peak


def write_input(name, size):
    """Write the feature's input unless it exists, and return its path."""
    create_input = FEATURES[name].create_input
    path = Path(f"{create_input.__name__}-{size}.pickle")
    if not path.exists():
        path.write_bytes(pickle.dumps(create_input(size)))
    return path


def measure_feature(name, path):
    """Return seconds, peak megabytes and any log-likelihood. Short calls report the median of repeats."""
    with path.open("rb") as file:
        feature_input = pickle.load(file)
    times, peaks = [], []
    while sum(times) < 0.5 and len(times) < 7:
        start_time = get_resource_usage()[0]
        loglik = getattr(FEATURES[name].run(feature_input), "loglik", None)
        end_time, peak = get_resource_usage()
        times.append(end_time - start_time)
        peaks.append(peak)
    return statistics.median_low(times), peaks[0], loglik


def time_peer(name, path, our_seconds):
    """Return the peer's search time, whether it is a lower bound, the timing method and its loglik."""
    peer = FEATURES[name].peer
    pickle.loads(path.read_bytes()).to_csv("peer.csv", index=False)
    start_count = PEER_STARTS[peer.program]
    script = Path(__file__).with_suffix(".R")
    timeout = math.ceil(max(PEER_SECONDS, PEER_RATIO * our_seconds / start_count))
    command = [
        "Rscript",
        script,
        "peer.csv",
        peer.call,
        str(min(start_count, MAX_TIMED_STARTS)),
        str(timeout),
    ]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    starts = [tuple(map(float, line.split()[1:])) for line in lines if line.startswith("start ")]
    if not starts:
        return timeout * start_count, True, "first start stopped", None
    method = f"{len(starts)} of {start_count} starts" if start_count > 1 else "whole fit"
    return (
        statistics.mean(seconds for seconds, _ in starts) * start_count,
        False,
        method,
        max(s[1] for s in starts),
    )


def format_duration(seconds):
    return (
        f"{1000 * seconds:.{int(seconds < 0.01)}f} ms"
        if seconds < 1
        else f"{seconds:,.{int(seconds < 100)}f} s"
    )


def format_peer_cells(name, path, our_seconds, loglik):
    seconds, is_lower_bound, method, peer_loglik = run_in_subprocess(time_peer, name, path, our_seconds)
    program, prefix = FEATURES[name].peer.program, "over " * is_lower_bound
    if peer_loglik is not None:
        print(f"{name}: log-likelihood {loglik:.2f}, and {peer_loglik:.2f} in {program}", file=sys.stderr)
    return [
        f"{program}, {prefix}{format_duration(seconds)} ({method})",
        f"{prefix}{float(f'{seconds / our_seconds:.2g}'):,.0f}",
    ]


def build_row(name, peers):
    feature = FEATURES[name]
    sizes = feature.size, 10 * feature.size
    paths = [run_in_subprocess(write_input, name, size) for size in sizes]
    seconds, peaks, logliks = zip(
        *(run_in_subprocess(measure_feature, name, path) for path in paths), strict=True
    )
    cells = [
        f"`{name}`: {feature.title}",
        f"{sizes[0]:,} {feature.unit}".strip(),
        ", ".join(map(format_duration, seconds)),
        f"{peaks[0]:,.0f}, {peaks[1]:,.0f}",
        f"{seconds[1] / seconds[0]:.1f}, {peaks[1] / peaks[0]:.1f}",
    ]
    if not (peers and feature.peer):
        return [*cells, "", ""]
    size_index = int(feature.peer.program == "lme4")
    return cells + format_peer_cells(name, paths[size_index], seconds[size_index], logliks[size_index])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FEATURES))
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(FEATURES):
        parser.error(f"no feature is called {', '.join(sorted(unknown))}. Choose from {', '.join(FEATURES)}")
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    gm.fit("y ~ time | class(2)", gm.example_data(50), starts=2)  # loads the modules
    print("| Feature | Small input | Time: small, large | Peak MB | Growth: time, memory | Peer | Ratio |")
    print("|---" * 7 + "|", flush=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in arguments.names or FEATURES:
            print("|", " | ".join(build_row(name, not arguments.no_peers)), "|", flush=True)


if __name__ == "__main__":
    main()
