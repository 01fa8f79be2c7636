"""Plans served models. Nothing here does I/O.

Start at planner.py. translation.py checks an InferenceService (checks/), chooses a runtime (runtimes.py),
builds a pod for each component (pod/, model_sources/) and returns a `ModelServer`, which knows no kind.
server_planner.py wraps its pods in Deployments (deployment/), protects them (guard/) and puts a gateway in
front (gateway/). plan_builder.py adds the routes (routing/) and the status (status/).
"""
