"""Get a catalogue's vectors: now, or on a thread that nothing waits for."""

import atexit
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from remit.search.document import Document

if TYPE_CHECKING:
    from remit.search.vectors import Vectors

_LIBRARIES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
# Loading the model would slow the start of a run, and a short run never needs it.
_HEAD_START_SECONDS = 1.0
_REPORT_EVERY = 100
_log = logging.getLogger("remit.search")

# Python aborts if it exits while a daemon thread is inside ONNX Runtime. So the threads hold
# this lock for each short step, never for the download, and exit takes it for good.
_in_step = threading.Lock()
_exiting = threading.Event()


@atexit.register
def _stop_between_steps() -> None:
    _exiting.set()
    _in_step.acquire(timeout=3)


def enabled() -> bool:
    switched_off = os.environ.get("REMIT_EMBEDDINGS", "").lower() in ("off", "0", "false", "no")
    return not switched_off and all(map(find_spec, _LIBRARIES))


def embed_now(
    documents: Sequence[Document], cache: Path, report: Callable[[str], object]
) -> Vectors | None:
    if not documents or not enabled():
        return None
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        from remit.search import encoder
        from remit.search.vectors import Vectors

        if not encoder.is_downloaded():
            report("Downloading the embedding model, once. REMIT_EMBEDDINGS=off does without it.")
        vectors = Vectors(documents, cache)
        for left in vectors.fill(pool.map):
            if left and left % _REPORT_EVERY == 0:
                report(f"Embedding new tools, once: {left:,} left.")
    except Exception as error:  # The hub, the tokenizer and the runtime share no base class.
        _warn(error)
        return None
    finally:
        pool.shutdown(cancel_futures=True)
    return vectors


class BackgroundEmbedding:
    """`vectors` is `None` until they are all there."""

    def __init__(self, documents: Callable[[], Sequence[Document]], cache: Path) -> None:
        self.vectors: Vectors | None = None
        self.wanted = threading.Event()
        if enabled():
            threading.Thread(
                target=self._run, args=(documents, cache), name="remit-embedding", daemon=True
            ).start()

    def _run(self, documents: Callable[[], Sequence[Document]], cache: Path) -> None:
        self.wanted.wait(_HEAD_START_SECONDS)
        try:
            with _in_step:
                from remit.search import encoder
                from remit.search.vectors import Vectors
            encoder.download()
            vectors = Vectors(documents(), cache)
            steps = vectors.fill()
            while not _exiting.is_set():
                with _in_step:
                    next(steps)
        except StopIteration:
            self.vectors = vectors
        except Exception as error:
            if not _exiting.is_set():
                _warn(error)


def _warn(error: Exception) -> None:
    reason = str(error).partition("\n")[0] or type(error).__name__
    _log.warning(
        "Tool search ranks by words alone, as its embedding model did not load "
        "(REMIT_EMBEDDINGS=off stops it trying): %s",
        reason,
    )
