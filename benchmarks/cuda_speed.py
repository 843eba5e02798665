"""The `cuda` back end at 1280x720 and 20 M events/s, transfers included, beside `cpu` and checked against it.

Run from the checkout: python -m benchmarks.cuda_speed [--model NAME] [--size WxH] [--rate HZ] [--seconds S]
"""

import argparse
import time
import zlib

import lava_esr
from benchmarks.streams import moving_edges
from lava_esr.backends import open_backend
from lava_esr.cli.options import parse_size
from lava_esr.hardware.workload import Workload
from netx_models import DEFAULT

SLAB_STEPS = 32


def timed(workload: Workload, name: str, decode: bool) -> tuple[float, int]:
    """Speed over real time after the first slab, which compiles, and a checksum of the output."""
    seconds, checksum, starts = [], 0, range(0, workload.steps - workload.delay_steps, SLAB_STEPS)
    with open_backend(name, workload.network) as backend:
        run = (
            lava_esr.Upscaler(workload.recording.size, workload.model, backend).push
            if decode
            else backend.run
        )
        inputs = workload.events if decode else workload.inputs()
        for start in starts:
            given = inputs(start, start + SLAB_STEPS)
            began = time.perf_counter()
            output = run(given)
            seconds.append(time.perf_counter() - began)
            checksum = zlib.crc32(
                (output if decode else backend.formats[-1].to_list(output)).tobytes(), checksum
            )
    return (len(starts) - 1) * SLAB_STEPS * workload.step_us / 1e6 / sum(seconds[1:]), checksum


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT)
    parser.add_argument("--size", type=parse_size, default=(1280, 720))
    parser.add_argument("--rate", type=float, default=20e6)
    parser.add_argument("--seconds", type=float, default=1.024)
    options = parser.parse_args()
    recording = moving_edges(round(options.rate * options.seconds), options.size, options.rate)
    workload = Workload.of(recording, lava_esr.load(options.model))
    for label, decode in (("messages to messages", False), ("events to events", True)):
        (gpu, gpu_sum), (cpu, cpu_sum) = (timed(workload, name, decode) for name in ("cuda", "cpu"))
        print(f"{label}: cuda {gpu:.3g}× real time, cpu {cpu:.3g}×")
        if gpu_sum != cpu_sum:
            raise SystemExit("the outputs differ")


if __name__ == "__main__":
    main()
