from commtrace.replay.engine.policy import Policy

POLICY = Policy("Every collective starts as recorded, and those on one link share it equally.")
