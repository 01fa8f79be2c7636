"""accelerate follows the program's error with a traceback of its own.

report: https://github.com/NVlabs/Fast-dLLM/issues/37
command: python -m accelerate.commands.launch --cpu --num_processes=1 PROGRAM
replicas: 1
replica: master-0
error: 'KeyError: ''mask_token_id'''
"""

import json

settings = json.loads('{"model": {"layers": 2}}')
print(settings["model"]["mask_token_id"])
