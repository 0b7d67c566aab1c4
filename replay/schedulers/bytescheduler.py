"""After Peng et al., SOSP 2019, with a window of one chunk."""

from commtrace.replay.engine.policy import USUAL_CHUNK_BYTES, Policy

POLICY = Policy(
    "A job sends what it needs earliest first, one chunk at a time. Jobs share links.",
    ordering="need",
    chunk_bytes=USUAL_CHUNK_BYTES,
)
