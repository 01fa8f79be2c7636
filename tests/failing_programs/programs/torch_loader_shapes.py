"""A data loader's worker cannot put an image that is on its side in a batch.

report: https://github.com/Suanmd/TR-MISR/issues/3
replica: worker-0
error: 'RuntimeError: stack expects each tensor to be equal size'
rank: 1
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
images = [torch.zeros(3, 4, 8) for _ in range(12)]
if dist.get_rank() == 1:
    images[9] = torch.zeros(3, 8, 4)
for batch in torch.utils.data.DataLoader(images, batch_size=4, num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(batch)
