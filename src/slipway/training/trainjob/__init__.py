"""TrainJob: a runtime written as a JobSet, run as a gang with no JobSet and no batch Job."""
