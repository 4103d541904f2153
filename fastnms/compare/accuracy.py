"""COCO's box metrics, from faster-coco-eval."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastnms.compare import extra
from fastnms.compare.images import Image, Truth

_STATS = 0, 1, 2, 8  # mAP, AP50, AP75 and recall in COCO's summary


class Evaluator:
    def __init__(self, truth: list[Truth]) -> None:
        extra.require(extra.EVALUATOR)
        labels = sorted({label for image in truth for label in image.labels.tolist()})
        self._categories = {label: number for number, label in enumerate(labels)}
        self._count = len(truth)
        self._scorable = any(not image.crowd.all() for image in truth)
        self._truth = self._dataset(((t.boxes, t.crowd, t.labels) for t in truth), "iscrowd")

    def _dataset(self, images: Iterable[tuple[Any, Any, Any]], key: str) -> Any:
        """`key` names the second array. Classes without annotations have no part in any metric."""
        from faster_coco_eval import COCO

        records: list[dict[str, Any]] = []
        for number, (boxes, values, labels) in enumerate(images):
            corners = boxes.astype(np.float64)
            xywh = np.hstack([corners[:, :2], np.maximum(corners[:, 2:] - corners[:, :2], 0)])
            for box, value, label in zip(
                xywh.tolist(), values.tolist(), labels.tolist(), strict=True
            ):
                if label in self._categories:
                    records.append(
                        {
                            "id": len(records) + 1,
                            "image_id": number,
                            "category_id": self._categories[label],
                            "bbox": box,
                            "area": box[2] * box[3],
                            key: value,
                        }
                    )
        return COCO(
            {
                "images": [{"id": number} for number in range(self._count)],
                "categories": [{"id": number} for number in self._categories.values()],
                "annotations": records,
            }
        )

    def __call__(self, found: Iterable[Image]) -> list[float] | None:
        """mAP, AP50, AP75 and recall, or None if there is nothing to find."""
        from faster_coco_eval import COCOeval_faster

        if not self._scorable:
            return None
        evaluation = COCOeval_faster(self._truth, self._dataset(found, "score"), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return [float(evaluation.stats[index]) for index in _STATS]
