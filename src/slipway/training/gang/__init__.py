"""The engine for jobs. It plans a gang of replicas, and knows no kind.

`model` defines the gang, and `planner.decide` is the place to start reading. A kind calls the engine
through `workload`, and turns the answer into a plan through `results`.
"""
