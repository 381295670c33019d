"""Calibrates on this CPU's kernels alone, then holds predictions for real models against their measured times.

    OMP_NUM_THREADS=1 python benchmarks/cpu_calibration.py

It stores nothing outside a temporary folder. Run it on a quiet machine.
"""

import os
import tempfile
from pathlib import Path
from statistics import median

import chipwise

MODELS = Path(__file__).with_name("cpu_models.py")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CHIPWISE_HOME"] = folder
        chipwise.bench(device="cpu", out=f"{folder}/kernels.json")
        calibration = chipwise.calibrate(f"{folder}/kernels.json")
        for warning in calibration.warnings:
            print(f"Warning: {warning}")
        chip, errors = calibration.profile.new_chips[0], []
        for name in ("resnet", "bert", "gpt2"):
            for mode, batches in (("infer", "1,8"), ("train", "4")):
                timed = chipwise.bench(f"{MODELS}:{name}", device="cpu", chip=chip, mode=mode, batch=batches)
                for run in timed.to_dict()["results"]:
                    measured, predicted = run["samples_per_s_per_chip"], run["predicted"]["value"]
                    errors.append(measured / predicted - 1)  # of the time
                    figures = f"measured {measured:6.2f} samples/s, predicted {predicted:6.2f}, time {errors[-1]:+.0%}"
                    print(f"{name:7}{mode} at {run['batch_per_chip']}: {figures}", flush=True)
    print(f"Median error on {chip}: {median(map(abs, errors)):.1%}. Worst: {max(errors, key=abs):+.0%}.")


if __name__ == "__main__":
    main()
