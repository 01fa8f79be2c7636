"""Plans InferenceServices. Nothing here does I/O.

Start at planner.py. One pass reads the service (inference_service.py), checks it (checks/), chooses a runtime
(runtimes.py) and builds a pod for each component (pod/, model_sources/). It then wraps the pods in
Deployments (deployment/), and plan_builder.py adds the routes (routing/) and the status (status/).
"""
