"""Whether the report names the right bottleneck, and predicts what following its advice gains.

Each case runs as it is and with the remedy applied, in turn, after an epoch of each to start the
workers. The prediction must be within 25% of the measured speed-up.
"""

import json
import os
import statistics
import sys

from benchmarks.harness.driver import CORES, OFFLINE, alternate, cached, parse_options, progress

TOLERANCE = 0.25


def measure(name, inputs, repeats):
    from benchmarks.advice.cases import CASES, Remedy

    title, culprit, make = CASES[name]
    before = make(inputs, Remedy())
    before()
    advice = before().to_dict()["bottleneck"]
    progress(advice["advice"])
    after = make(inputs, Remedy(advice["remedy"]))
    after()
    runs = alternate(
        {"before": lambda: before().to_dict(), "after": lambda: after().to_dict()}, repeats
    )
    seconds = {key: [run["iterator"]["total_s"] for run in each] for key, each in runs.items()}
    names = {advice["name"], *(run["bottleneck"]["name"] for run in runs["before"])}
    measured = statistics.median(seconds["before"]) / statistics.median(seconds["after"])
    error = measured / advice["predicted_speedup"] - 1
    return {
        "case": title,
        "named": sorted(names),
        "advice": advice["advice"],
        "predicted": advice["predicted_speedup"],
        "measured": measured,
        "error": error,
        "met": names == {culprit} and abs(error) <= TOLERANCE,
        "seconds": seconds,
    }


def main():
    os.environ.update(OFFLINE)  # before Arrow's S3 client is loaded
    from benchmarks.advice import cases

    options = parse_options(__doc__, list(cases.CASES))
    inputs, _ = cached(options, "advice", 1, cases.make_inputs)
    results = []
    for name in options.only:
        with cases.servers:
            results.append(measure(name, inputs, options.repeats))
    print("\n| Bottleneck | The report names | Predicted | Measured | Off by | Result |")
    print("|---|---|--:|--:|--:|---|")
    for row in results:
        named = ", ".join(f"`{name}`" for name in row["named"])
        print(
            f"| {row['case']} | {named} | {row['predicted']:.2f}× | {row['measured']:.2f}× "
            f"| {row['error']:+.0%} | {'met' if row['met'] else '**missed**'} |"
        )
    print(f"\nMedians of {options.repeats}, on {CORES} cores.")
    options.output.mkdir(parents=True, exist_ok=True)
    saved = {"command": sys.argv, "cores": CORES, "results": results}
    (options.output / "advice.json").write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
