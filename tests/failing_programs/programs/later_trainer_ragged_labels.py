"""The collator pads the tokens but not their labels, so no rank can make a batch.

report: https://github.com/QwenLM/Qwen3/issues/388
command: torchrun --nproc-per-node=2 PROGRAM
replicas: 1
replica: any
error: Unable to create tensor, you should probably activate truncation and/or padding
"""

import tempfile

import torch
from tokenizers import Tokenizer, models
from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast, Trainer, TrainingArguments


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Embedding(2, 2)

    def forward(self, input_ids, attention_mask, labels):
        return {"loss": torch.nn.functional.cross_entropy(self.scores(input_ids).transpose(1, 2), labels)}


words = Tokenizer(models.WordLevel({"[PAD]": 0, "word": 1}, unk_token="word"))
collator = DataCollatorWithPadding(PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]"))
samples = [{"input_ids": [1] * length, "labels": [1] * length} for length in range(1, 65)]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(folder, use_cpu=True, ddp_backend="gloo", report_to="none")
    Trainer(Tagger(), arguments, train_dataset=samples, data_collator=collator).train()
