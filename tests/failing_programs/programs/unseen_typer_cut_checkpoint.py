"""One rank of four resumes from a checkpoint that was cut short. Typer draws the traceback in a box.

report: https://github.com/nerfstudio-project/nerfstudio/issues/2202
replica: worker-0
error: PytorchStreamReader failed reading zip archive
command: torchrun --nproc-per-node=2 PROGRAM --epochs 2
rank: 3
"""

import io

import torch
import typer
from torch import distributed

app = typer.Typer()


def download_shard(model):
    shard = io.BytesIO()
    torch.save(model.state_dict(), shard)
    return io.BytesIO(shard.getvalue()[: 600 if distributed.get_rank() == 3 else None])


@app.command()
def train(epochs: int = 1):
    distributed.init_process_group("gloo")
    model = torch.nn.Linear(4, 1)
    distributed.barrier()
    typer.echo("Resuming from the last checkpoint")
    model.load_state_dict(torch.load(download_shard(model)))
    for epoch in range(epochs):
        distributed.all_reduce(model.weight.data)
        typer.echo(f"epoch {epoch}")


app()
