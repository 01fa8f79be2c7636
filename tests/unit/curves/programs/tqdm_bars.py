"""A loop of one's own: a bar for the epochs, and inside it a bar that shows the loss."""

import json
import sys
import time

from tqdm import tqdm, trange

for _ in tqdm(range(3), "Loading shards"):
    time.sleep(0.11)
losses = []
for epoch in trange(3, desc="Epochs"):
    batches = tqdm(range(4), leave=False, mininterval=0)
    for _ in batches:
        time.sleep(0.11)
        losses.append(round(1 / (len(losses) + 2), 3))
        batches.set_postfix(loss=losses[-1], refresh=False)
    tqdm.write(f"epoch {epoch}: val_acc={0.5 + epoch / 10:.2f}")
with open(sys.argv[1], "w") as file:
    json.dump({"loss": losses, "val_acc": [0.5, 0.6, 0.7]}, file)
