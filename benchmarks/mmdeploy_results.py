"""The boxes and masks of mmdeploy's runtime, through its C interface.

Its Python binding predates NumPy 2, under which it gives masks with strides of 0 and loses the labels.
"""

import ctypes
from ctypes import POINTER, Structure, byref, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

import mmdeploy_runtime  # type: ignore[import-untyped]
import numpy as np

LIBRARY = ctypes.CDLL(str(Path(mmdeploy_runtime.__file__).with_name("libmmdeploy.so.1")))
BGR, UINT8 = 0, 2


class Image(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("sizes", c_int * 3),
        ("format", c_int),
        ("type", c_int),
        ("device", c_void_p),
    )


class Mask(Structure):
    _fields_ = (("data", POINTER(ctypes.c_uint8)), ("sizes", c_int * 2))


class Detection(Structure):
    _fields_ = (("label", c_int), ("score", c_float), ("box", c_float * 4), ("mask", POINTER(Mask)))


def detect(package: Path | str, images: list[Any]) -> list[list[dict[str, Any]]]:
    """For each contiguous BGR image, what `lz.Pipeline` would call its result."""
    detector, results = c_void_p(), []
    assert LIBRARY.mmdeploy_detector_create_by_path(bytes(Path(package)), b"cpu", 0, byref(detector)) == 0
    for image in images:
        given, found, count = (
            Image(image.ctypes.data, image.shape, BGR, UINT8),
            POINTER(Detection)(),
            POINTER(c_int)(),
        )
        assert LIBRARY.mmdeploy_detector_apply(detector, byref(given), 1, byref(found), byref(count)) == 0
        results.append([fields_of(each) for each in found[: count[0]]])
        LIBRARY.mmdeploy_detector_release_result(found, count, 1)
    LIBRARY.mmdeploy_detector_destroy(detector)
    return results


def fields_of(found: Detection) -> dict[str, Any]:
    fields = {"label_id": found.label, "score": found.score, "bbox": list(found.box)}
    if found.mask:
        fields["mask"] = np.ctypeslib.as_array(found.mask[0].data, tuple(found.mask[0].sizes)).copy()
    return fields


def restrided(mask: Any) -> Any:
    """A Segmentor's result, whose memory is right."""
    strides = np.empty(mask.shape, mask.dtype).strides
    return np.lib.stride_tricks.as_strided(mask, strides=strides).copy()
