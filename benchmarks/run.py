"""Measures surgery beside the converters, and prints the tables of docs/performance.md.

python benchmarks/make_large.py MODELS
python benchmarks/run.py MODELS [--repeats 5] [--tf1-python PYTHON] [--onnx2tf PROGRAM --detectors FOLDER]
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import latency

ROOT = Path(__file__).resolve().parents[1]
RIVALS = ROOT / "benchmarks" / "rivals.py"


Row = tuple[str, float, str]  # a ratio, with its title and its goal


class Cost(NamedTuple):
    """CPU seconds of a process and its children, and the peak resident bytes of the largest of them."""

    cpu: float
    memory: int


class Job(NamedTuple):
    title: str
    command: Sequence[object]


class Bench:
    def __init__(self, models: Path, scratch: Path, repeats: int) -> None:
        self.models, self.scratch, self.repeats = models, scratch, repeats
        self.costs: dict[str, Cost] = {}

    def measure(self, *jobs: Job) -> list[Cost]:
        """The jobs run in turn, so that a change in the machine's speed hits them alike."""
        rounds = [[_run_once([str(word) for word in job.command]) for job in jobs] for _ in range(self.repeats)]
        costs = [Cost(statistics.median(r.cpu for r in runs), max(r.memory for r in runs)) for runs in zip(*rounds)]
        for job, cost in zip(jobs, costs):
            self.costs[job.title] = cost
            print(f"{job.title}: {cost.cpu:.2f} s, {cost.memory / 1e6:.0f} MB", file=sys.stderr)
        return costs

    def surgery(self, case: str, ending: str, verify: str = "off") -> Job:
        flags = json.loads((self.models / case / "case.json").read_text())["args"]
        model, output = self.models / case / "model.pb", self.scratch / f"{case}.surgery.{ending}"
        command = [sys.executable, "-m", "surgery", "fix", model, "-o", output, "--verify", verify, *flags]
        return Job(f"surgery: {case} to .{ending}{'' if verify == 'off' else ', verified'}", command)

    def rival(self, title: str, job: str, case: str, python: str = sys.executable) -> Job:
        return Job(f"{title}: {case}", [python, RIVALS, job, self.models / case, self.scratch / f"{case}.{job}"])

    def times_the_file(self, cost: Cost, case: str) -> float:
        return cost.memory / (self.models / case / "model.pb").stat().st_size


def _run_once(command: list[str]) -> Cost:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def comparisons(bench: Bench, tf1_python: str | None) -> Iterator[Row]:
    for case, verified_goal in (("resnet50", 4), ("cond-10k", 3)):
        jobs = [bench.surgery(case, "tflite", verify) for verify in ("off", "require")]
        theirs, ours, verified = bench.measure(bench.rival("TFLiteConverter", "converter", case), *jobs)
        title = f"{case} to .tflite: TFLiteConverter's CPU over ours"
        yield title, theirs.cpu / ours.cpu, ">= 10"
        yield f"{title}, verified", theirs.cpu / verified.cpu, f">= {verified_goal}"
    for case, goal in (("resnet50", 2.2), ("deepspeech", 4)):
        ours, floor = bench.measure(bench.surgery(case, "tflite"), bench.rival("floor", "floor", case))
        yield f"{case} to .tflite: CPU over the floor's", ours.cpu / floor.cpu, f"<= {goal}"
        yield f"{case} to .tflite: memory over the file's size", bench.times_the_file(ours, case), "<= 3"
    if tf1_python:
        tool = bench.rival("Graph Transform Tool", "transform", "resnet50", tf1_python)
        theirs, ours = bench.measure(tool, bench.surgery("resnet50", "pb"))
        yield "resnet50 to .pb: the Graph Transform Tool's CPU over ours", theirs.cpu / ours.cpu, ">= 2.5"
    theirs, ours = bench.measure(bench.rival("tf2onnx", "tf2onnx", "resnet50"), bench.surgery("resnet50", "onnx"))
    yield "resnet50 to .onnx: tf2onnx's CPU over ours", theirs.cpu / ours.cpu, ">= 10"
    yield "resnet50 to .onnx: memory over the file's size", bench.times_the_file(ours, "resnet50"), "<= 4"
    (large,) = bench.measure(bench.surgery("cond-100k", "tflite"))
    small = bench.costs[bench.surgery("cond-10k", "tflite").title]
    yield "cond-100k to .tflite: CPU over cond-10k's", large.cpu / small.cpu, "<= 12"
    lstm = ["fix", ROOT / "fixtures" / "esp32-lstm" / "model.tflite", "--target", "tflite-micro", "--verify", "require"]
    command = [sys.executable, "-m", "surgery", *lstm, "-o", bench.scratch / "lstm.tflite"]
    ours, theirs = bench.measure(
        Job("surgery: esp32-lstm for tflite-micro, verified", command),
        Job("import tensorflow", [sys.executable, "-c", "import tensorflow"]),
    )
    title = "esp32-lstm for tflite-micro, verified: the CPU of `import tensorflow` over ours"
    yield title, theirs.cpu / ours.cpu, ">= 3"
    ratio = latency.in_litert(bench.scratch / "resnet50.surgery.tflite", bench.scratch / "resnet50.converter")
    yield "resnet50 in LiteRT: our file's latency over the converter's", ratio, "<= 1.05"
    ratio = latency.in_onnx_runtime(bench.scratch / "resnet50.surgery.onnx", bench.scratch / "resnet50.tf2onnx")
    yield "resnet50 in ONNX Runtime: our file's latency over tf2onnx's", ratio, "<= 1.0"


def against_onnx2tf(detectors: Path, onnx2tf: Path, scratch: Path) -> Iterator[Row]:
    """Each .onnx file in a folder, as a .tflite whose inputs keep their layout."""
    import surgery

    ratios = []
    for source in sorted(detectors.glob("*.onnx")):
        ours, copy = scratch / f"{source.stem}.tflite", shutil.copyfile(source, scratch / source.name)  # it edits that
        inputs = [value.name for value in surgery.fix(source, ours, verify="off").model.graph.inputs]
        environment = {**os.environ, "PATH": f"{onnx2tf.parent}{os.pathsep}{os.environ['PATH']}"}
        command = [str(onnx2tf), "-i", str(copy), "-o", str(scratch / source.stem), "-k", *inputs]
        subprocess.run(command, env=environment, capture_output=True, check=True)
        theirs = scratch / source.stem / f"{source.stem}_float32.tflite"
        ratios.append(latency.in_litert(ours, theirs))
        parts = f"parts in XNNPACK: {latency.delegated_parts(ours)} and {latency.delegated_parts(theirs)}"
        yield f"{source.stem} in LiteRT: our file's latency over onnx2tf's ({parts})", ratios[-1], "<= 1.03"
    yield "the geometric mean of those", statistics.geometric_mean(ratios), "<= 0.98"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure surgery beside the converters.")
    parser.add_argument("models", type=Path, help="the folder that make_large.py wrote")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--tf1-python", help="a Python with TensorFlow 1.15, for the Graph Transform Tool")
    parser.add_argument("--onnx2tf", type=Path, help="the onnx2tf program, in an environment of its own")
    parser.add_argument("--detectors", type=Path, help="a folder of .onnx files, to convert with it and with surgery")
    args = parser.parse_args()
    if bool(args.onnx2tf) != bool(args.detectors):
        parser.error("--onnx2tf and --detectors go together")
    for package in ("surgery", "passes"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.models, Path(scratch), args.repeats)
        rows = list(comparisons(bench, args.tf1_python))
        rows += against_onnx2tf(args.detectors, args.onnx2tf.absolute(), Path(scratch)) if args.onnx2tf else []
    print("| Ratio | Measured | Goal |\n|---|--:|--:|")
    print(*(f"| {title} | {ratio:.2f} | {goal} |" for title, ratio, goal in rows), sep="\n")
    print("\n| Process | CPU seconds | Peak MB |\n|---|--:|--:|")
    print(*(f"| {title} | {c.cpu:.2f} | {c.memory / 1e6:,.0f} |" for title, c in bench.costs.items()), sep="\n")


if __name__ == "__main__":
    main()
