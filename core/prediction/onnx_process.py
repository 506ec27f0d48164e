"""The child process that runs an ONNX model, and the messages that it exchanges with its parent.

This file is run as a script, so it imports nothing from Patchmill, QGIS or Qt. A message is a line
of JSON, followed by the bytes of the arrays that the line describes.
"""

import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import IO, Any

Message = tuple[dict[str, Any], list[Any]]
PROVIDERS = (  # in order of preference; a build of onnxruntime has only some
    "CUDAExecutionProvider",
    "MIGraphXExecutionProvider",
    "ROCMExecutionProvider",
    "DmlExecutionProvider",
    "CoreMLExecutionProvider",
    "CPUExecutionProvider",
)
FATAL_ONLY = 4  # onnxruntime's log level. The parent reports errors.


def send(stream: IO[bytes], fields: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    described = fields | {"arrays": [(array.dtype.str, array.shape) for array in arrays]}
    stream.write(json.dumps(described).encode() + b"\n")
    for array in arrays:
        stream.write(array.ravel().view("u1").data)
    stream.flush()


def receive(stream: Any) -> Message:
    """Read a message, or raise an EOFError if the other process has ended."""
    import numpy as np

    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    fields = json.loads(line)
    arrays = [np.empty(shape, dtype) for dtype, shape in fields["arrays"]]
    for array in arrays:
        if stream.readinto(array.ravel().view("u1").data) < array.nbytes:
            raise EOFError
    return fields, arrays


def open_session(path: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # importing it would start to report to Microsoft
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(FATAL_ONLY)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # others need the CPU
    providers = [name for name in PROVIDERS if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(path, options, providers=providers)


def describe(session: Any) -> dict[str, Any]:
    return {
        "inputs": [(item.name, item.type, item.shape) for item in session.get_inputs()],
        "metadata": dict(session.get_modelmeta().custom_metadata_map),
        "provider": session.get_providers()[0],
    }


def run(session: Any, arrays: list[Any]) -> list[Any]:
    names = [item.name for item in session.get_inputs()]
    outputs = session.run(None, dict(zip(names, arrays, strict=True)))
    return [item for item in outputs if hasattr(item, "dtype") and item.dtype.kind in "biuf"]


def serve(path: str, requests: IO[bytes], replies: IO[bytes]) -> None:
    """Describe the model, then answer each batch with its outputs, until the parent has gone."""
    try:
        session = open_session(path)
        send(replies, describe(session))
        while True:
            send(replies, {}, run(session, receive(requests)[1]))
    except (EOFError, BrokenPipeError):
        return
    except Exception as error:  # noqa: BLE001 (onnxruntime's errors have no common base)
        send(replies, {"error": str(error), "is_import": isinstance(error, ImportError)})


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    sys.path[:] = sys.argv[2:]
    private_output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library that prints cannot damage a message
    serve(sys.argv[1], sys.stdin.buffer, private_output)
