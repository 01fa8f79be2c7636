"""The last batch of one rank is shorter, and it is gathered as it is. Gloo aborts that rank from C++.

report: https://github.com/Lightning-AI/pytorch-lightning/pull/12630
replica: worker-0
error: op.preamble.length
command: sh -c 'python PROGRAM; code=$?; echo "Training ended with code $code"; exit $code'
"""

import warnings

import torch
from torch import distributed

distributed.init_process_group("gloo")
warnings.warn("Error bars are not computed for a distributed evaluation", stacklevel=1)
rows = torch.arange(21.0)[distributed.get_rank() :: 2]
for number, predictions in enumerate(rows.split(4)):
    gathered = [torch.empty_like(predictions) for _ in range(2)]
    distributed.all_gather(gathered, predictions)
    print(f"Validation batch {number}: mean absolute error {torch.cat(gathered).mean():.2f}", flush=True)
distributed.barrier()
