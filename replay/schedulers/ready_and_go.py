from commtrace.replay.engine.policy import Policy

POLICY = Policy("A job sends one whole collective at a time, as they become ready. Jobs share links.", ordering="ready")
