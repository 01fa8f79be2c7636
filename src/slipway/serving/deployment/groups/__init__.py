"""One model over several pods: a leader and its workers, which start, fail and are replaced as one."""
