"""One runtime's side of pipelines.py: it answers the commands of sides.py for a package."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from step_server import Report, Settings, serve


def photos() -> list[Any]:
    """Eight of 640 x 480 pixels: patches of colour, with noise on them."""
    rng = np.random.default_rng(0)
    patches = rng.integers(20, 236, (8, 12, 16, 3)).repeat(40, 1).repeat(40, 2)
    return list((patches + rng.integers(-20, 20, patches.shape)).astype(np.uint8))


class Runner:
    def __init__(self, settings: Settings) -> None:
        self.task, self.is_ours, self.photos = settings["task"], settings["side"] == "lazulite", photos()
        self.package = settings["package"]
        if self.is_ours:
            import lazulite as lz

            self.call = lz.Pipeline(self.package, channel_order="bgr")
        else:
            import mmdeploy_runtime  # type: ignore[import-untyped]

            self.call = getattr(mmdeploy_runtime, self.task)(self.package, "cpu")

    def rows(self) -> list[Any]:
        """For each photo a mask, or a row for each label or box."""
        results = [self.call(photo) for photo in self.photos]
        if not self.is_ours:
            from mmdeploy_results import detect, restrided

            if self.task == "Classifier":
                return results
            is_detector = self.task == "Detector"
            results = (
                detect(self.package, self.photos)
                if is_detector
                else [{"mask": restrided(each)} for each in results]
            )
        if self.task == "Segmentor":
            return [result["mask"][::5, ::5].tolist() for result in results]
        return [
            [[each["label_id"], *each.get("bbox", ()), each["score"]] for each in result]
            for result in results
        ]

    def check(self, settings: Settings) -> Report:
        Path(settings["path"]).write_text(json.dumps(self.rows()))
        return {}

    def run(self, settings: Settings) -> Report:
        times: list[float] = []
        while len(times) < int(settings["steps"]) or sum(times) < float(settings["seconds"]):
            start = time.perf_counter()
            self.call(self.photos[len(times) % len(self.photos)])
            times.append(time.perf_counter() - start)
        return {"ms": statistics.median(times) * 1e3}


if __name__ == "__main__":
    serve(Runner)
