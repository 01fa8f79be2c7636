"""How the lines that replicas write, and a workload's outcome, reach whoever is watching."""
