"""Lightning with its tqdm bar, which it draws again in place for every epoch."""

import json
import sys
import time

import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar

validation_losses = []


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def loss(self, batch):
        time.sleep(0.03)
        return (self.layer(batch[0]).squeeze(1) - batch[1]).square().mean()

    def training_step(self, batch, _index):
        loss = self.loss(batch)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch, _index):
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def on_train_epoch_end(self):
        validation_losses.append(float(self.trainer.callback_metrics["val_loss"]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


torch.manual_seed(0)
inputs = torch.randn(64, 4)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, inputs.sum(1)), 8)
trainer = lightning.Trainer(max_epochs=3, callbacks=[TQDMProgressBar()], enable_checkpointing=False)
trainer.fit(Regression(), loader, loader)
with open(sys.argv[1], "w") as file:
    json.dump({"val_loss": validation_losses}, file)
